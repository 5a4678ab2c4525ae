import { PDF, PICTURE_TYPES, TEXT, VIDEO, WAV } from "./attachment.js";
import { element, icon, iconButton } from "./dom.js";
import { describeBytes } from "./figures.js";

/** @import { Attachment } from "./attachment.js" */

/** Laying out more would stall the page. */
const PREVIEW_BYTES = 200_000;

/** An address keeps its blob alive, so each lasts only as long as its element. */
const addresses = new FinalizationRegistry((/** @type {string} */ address) => URL.revokeObjectURL(address));

/** @param {Attachment} attachment */
function mediaElement(attachment) {
  const src = URL.createObjectURL(attachment.blob);
  const media = PICTURE_TYPES.includes(attachment.blob.type)
    ? element("img", { src, alt: attachment.name })
    : element(attachment.blob.type === WAV ? "audio" : "video", {
      src,
      controls: "",
      preload: "metadata",
      "aria-label": attachment.name,
    });
  addresses.register(media, src);
  return media;
}

/** @param {HTMLDialogElement} dialog */
function showOnce(dialog) {
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
}

/** @param {Attachment} picture */
function enlarge(picture) {
  const dialog = element("dialog", { class: "picture", "aria-label": picture.name }, mediaElement(picture));
  dialog.addEventListener("click", () => dialog.close());
  showOnce(dialog);
}

/** @param {Attachment} attachment */
async function showText({ name, blob }) {
  const text = new TextDecoder().decode(await blob.slice(0, PREVIEW_BYTES).arrayBuffer(), { stream: true });
  const rest = blob.size > PREVIEW_BYTES ? "\n… The model is given the rest as well." : "";
  const dialog = element("dialog", { class: "manager text", "aria-label": name });
  const header = element("header", {}, element("h2", {}, name), iconButton("close", "Close", () => dialog.close()));
  dialog.append(header, element("pre", { tabindex: "0" }, text + rest));
  showOnce(dialog);
}

/** @param {Attachment} attachment */
function documentElement(attachment) {
  const { name, blob } = attachment;
  const facts = element("small", {}, `${blob.type === PDF ? "PDF" : "Text"} · ${describeBytes(blob.size)}`);
  const parts = [icon("file"), element("strong", { dir: "auto" }, name), facts];
  if (blob.type !== TEXT) return element("div", { class: "document" }, ...parts);
  const button = element("button", { type: "button", class: "document" }, ...parts);
  button.addEventListener("click", () => showText(attachment));
  return button;
}

/**
 * An item for a list of the class "attachments".
 * @param {Attachment} attachment
 * @param {() => unknown} [remove] Gives it a button that takes it out of the list.
 */
export function attachmentView(attachment, remove) {
  const item = element("li", { title: attachment.name });
  if (PICTURE_TYPES.includes(attachment.blob.type)) {
    const button = item.appendChild(element("button", { type: "button" }, mediaElement(attachment)));
    button.addEventListener("click", () => enlarge(attachment));
  } else if ([WAV, VIDEO].includes(attachment.blob.type)) {
    item.append(element("span", { dir: "auto" }, attachment.name), mediaElement(attachment));
  } else {
    item.append(documentElement(attachment));
  }
  if (!remove) return item;
  item.append(iconButton("close", `Remove ${attachment.name}`, () => {
    item.closest("form")?.querySelector("textarea")?.focus();
    item.remove();
    remove();
  }));
  return item;
}
