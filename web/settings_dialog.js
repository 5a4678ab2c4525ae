import { KEY_PATTERN } from "./api.js";
import { find } from "./dom.js";
import { describe } from "./notices.js";
import { NUMBERS, parseExtraFields } from "./settings.js";

/** @import { Models } from "./models.js" */
/** @import { Settings } from "./settings.js" */

/**
 * @param {Settings} settings
 * @param {Models} models
 */
export function setUpSettingsDialog(settings, models) {
  const dialog = find("#settings", HTMLDialogElement);
  const form = find("form", HTMLFormElement, dialog);
  const fields = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"))];
  const extra = find("[name=extra]", HTMLTextAreaElement, form);
  find("[name=key]", HTMLInputElement, form).pattern = KEY_PATTERN;

  find("#open-settings", HTMLElement).addEventListener("click", () => {
    for (const field of fields) {
      field.value = settings.get(field.name);
      if (!NUMBERS.includes(field.name)) continue;
      // The server's floats print as 0.800000011920929. Its -1 and 2^32 - 1 mean "none".
      const value = models.defaults[field.name];
      field.placeholder = typeof value === "number" && value >= 0 && value < 2 ** 31 ? `${+value.toFixed(4)}` : "";
    }
    extra.setCustomValidity("");
    dialog.showModal();
  });

  extra.addEventListener("input", () => {
    try {
      parseExtraFields(extra.value);
      extra.setCustomValidity("");
    } catch (error) {
      extra.setCustomValidity(describe(error));
    }
  });
  form.addEventListener("reset", () => extra.setCustomValidity(""));
  form.addEventListener(
    "submit",
    () => settings.set(Object.fromEntries(fields.map(({ name, value }) => [name, value]))),
  );
}
