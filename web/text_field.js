/**
 * Makes a text area grow with its text, and Enter submit its form. On a touch screen Enter adds a line.
 * @param {HTMLTextAreaElement} field
 */
export function setUpTextField(field) {
  field.addEventListener("input", () => fitHeight(field));
  field.addEventListener("keydown", (event) => {
    // An input method takes Enter to accept a word. Safari tells of that only by the key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    field.form?.requestSubmit();
  });
}

/** @param {HTMLTextAreaElement} field */
export function fitHeight(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}
