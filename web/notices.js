// What the page has to say outside the conversation: banners, questions, and news for screen readers.

import { element, find, iconButton, setText } from "./dom.js";

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message || error.name : String(error);
}

/** @param {string} text */
export function announce(text) {
  find("#announcer", HTMLElement).textContent = text;
}

/**
 * Shows a banner, in place of any earlier one on the same topic.
 * @param {string} topic
 * @param {string} text
 * @param {"alert" | "status"} [role]
 */
export function showNotice(topic, text, role = "alert") {
  const earlier = document.querySelector(`#notice-${topic}[role=${role}] p`);
  if (earlier) return setText(earlier, text);
  hideNotice(topic);
  const dismiss = iconButton("close", "Dismiss", () => hideNotice(topic));
  const notice = element("div", { id: `notice-${topic}`, role }, element("p", {}, text), dismiss);
  find("#notices", HTMLElement).append(notice);
}

/** @param {string} topic */
export function hideNotice(topic) {
  document.getElementById(`notice-${topic}`)?.remove();
}

/**
 * Asks in a modal dialog.
 * @param {{title: string, text?: string, action: string, field?: {label: string, input: HTMLInputElement}}} question
 * @returns {Promise<boolean>} Whether the user chose the action.
 */
export function ask({ title, text, action, field }) {
  const cancel = element("button", { type: "button", class: "outlined" }, "Cancel");
  const form = element("form", { method: "dialog" }, element("h2", {}, title));
  if (text) form.append(element("p", { class: "wide" }, text));
  if (field) form.append(element("label", { class: "wide" }, field.label, field.input));
  const agree = element("button", { class: "primary", value: "yes" }, action);
  form.append(element("div", { class: "row" }, cancel, agree));

  const dialog = document.body.appendChild(element("dialog", { class: "question", "aria-label": title }, form));
  cancel.addEventListener("click", () => dialog.close());
  dialog.showModal();
  field?.input.select();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
