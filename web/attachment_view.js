import { isPicture } from "./attachment.js";
import { element, iconButton } from "./dom.js";

/** @import { Attachment } from "./attachment.js" */

/** An address keeps its blob alive, so each lasts only as long as its element. */
const addresses = new FinalizationRegistry((/** @type {string} */ address) => URL.revokeObjectURL(address));

/** @param {Attachment} attachment */
function mediaElement(attachment) {
  const src = URL.createObjectURL(attachment.blob);
  const media = isPicture(attachment)
    ? element("img", { src, alt: attachment.name })
    : element("audio", { src, controls: "", preload: "metadata", "aria-label": attachment.name });
  addresses.register(media, src);
  return media;
}

/** @param {Attachment} picture */
function enlarge(picture) {
  const dialog = element("dialog", { class: "picture", "aria-label": picture.name }, mediaElement(picture));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
}

/**
 * An item for a list of the class "attachments".
 * @param {Attachment} attachment
 * @param {() => unknown} [remove] Gives it a button that takes it out of the list.
 */
export function attachmentView(attachment, remove) {
  const item = element("li", { title: attachment.name });
  if (isPicture(attachment)) {
    const button = item.appendChild(element("button", { type: "button" }, mediaElement(attachment)));
    button.addEventListener("click", () => enlarge(attachment));
  } else {
    item.append(element("span", { dir: "auto" }, attachment.name), mediaElement(attachment));
  }
  if (!remove) return item;
  item.append(iconButton("close", `Remove ${attachment.name}`, () => {
    item.closest("form")?.querySelector("textarea")?.focus();
    item.remove();
    remove();
  }));
  return item;
}
