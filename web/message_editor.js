import { attachmentView } from "./attachment_view.js";
import { element } from "./dom.js";
import { fitHeight, setUpTextField } from "./text_field.js";

/** @import { Attachment } from "./attachment.js" */
/** @import { Message } from "./conversation.js" */

/**
 * Shows a form in place of what `root` holds, until it is submitted or cancelled.
 * @param {HTMLElement} root
 * @param {Message} message
 * @param {{label: string, isBlocked: () => boolean, submit: (text: string, attachments: Attachment[]) => void}} action
 */
export function openEditor(root, message, { label, isBlocked, submit }) {
  if (root.querySelector(".editor")) return root.querySelector("textarea")?.focus();
  const [focused, parts] = [document.activeElement, [...root.children]];
  const field = element("textarea", { "aria-label": "Edited message", dir: "auto", rows: "1" }, message.content);
  const cancel = element("button", { type: "button", class: "outlined" }, "Cancel");
  const buttons = element("div", { class: "row" }, cancel, element("button", { class: "primary" }, label));
  const kept = new Set(message.attachments);
  const items = [...kept].map((attachment) => attachmentView(attachment, () => kept.delete(attachment)));
  const form = element("form", { class: "editor" }, element("ul", { class: "attachments" }, ...items), field, buttons);
  const close = () => {
    root.replaceChildren(...parts);
    if (focused instanceof HTMLElement) focused.focus();
  };
  cancel.addEventListener("click", close);
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation(); // it would stop a reply as well
    close();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if ((!field.value.trim() && kept.size === 0) || isBlocked()) return;
    close();
    submit(field.value, [...kept]);
  });

  root.replaceChildren(form);
  setUpTextField(field);
  fitHeight(field);
  field.focus();
  field.selectionStart = field.value.length;
}
