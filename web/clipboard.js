import { element, iconButton, setIcon } from "./dom.js";
import { announce, showNotice } from "./notices.js";

/**
 * @param {string} label
 * @param {() => string} getText
 */
export function copyButton(label, getText) {
  return iconButton("copy", label, async (button) => {
    if (!await copy(getText())) {
      return showNotice("copy", "The browser refused to copy. Select the text, and copy it from there.");
    }
    announce("Copied");
    setIcon(button, "check");
    setTimeout(() => setIcon(button, "copy"), 1500);
  });
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelecting(text); // a plain-http origin has no navigator.clipboard
  }
}

/** @param {string} text */
function copyBySelecting(text) {
  const focused = document.activeElement;
  const field = document.body.appendChild(element("textarea", { class: "unseen", readonly: "" }));
  field.value = text;
  // Left to itself, a browser may change line ends and no-break spaces.
  field.addEventListener("copy", (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  });
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  return copied;
}
