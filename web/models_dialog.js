import { element, find, setChildren, setText } from "./dom.js";
import { describeBytes } from "./figures.js";
import { announce, describe } from "./notices.js";

/** @import { Api } from "./api.js" */
/** @import { Model, Models } from "./models.js" */

/** The list in which a model is picked, loaded or unloaded, and the button in the header that opens it. */
export class ModelsDialog {
  #dialog = find("#models", HTMLDialogElement);
  #problem = find("#model-problem", HTMLElement);
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  /**
   * In bytes, by model.
   * @type {Map<string, number>}
   */
  #sizes = new Map();
  /**
   * What this page is waiting for, by model.
   * @type {Map<string, string>}
   */
  #busy = new Map();
  #api;
  #models;

  /**
   * @param {Api} api
   * @param {Models} models
   */
  constructor(api, models) {
    this.#api = api;
    this.#models = models;
    models.addEventListener("change", () => {
      this.#draw();
      if (this.#dialog.open && models.listed?.some(({ id }) => !this.#sizes.has(id))) this.#readSizes();
    });
    for (const opener of ["#model", "#get-model"]) {
      find(opener, HTMLElement).addEventListener("click", () => {
        setText(this.#problem, "");
        this.#dialog.showModal();
        const first = this.#dialog.querySelector("[aria-current]") ?? this.#dialog.querySelector("input");
        if (first instanceof HTMLElement) first.focus();
        models.refresh();
      });
    }
  }

  async #readSizes() {
    for (const { id } of this.#models.listed ?? []) if (!this.#sizes.has(id)) this.#sizes.set(id, 0);
    const tags = await this.#api.get("api/tags").catch(() => undefined); // the list serves without them
    for (const { name, size } of tags?.models ?? []) this.#sizes.set(name, size);
    this.#draw();
  }

  #draw() {
    const { listed = [], chosen } = this.#models;
    const opener = find("#model", HTMLElement);
    Object.assign(opener, { hidden: false, title: chosen });
    setText(find("#model-name", HTMLElement), chosen ? this.#models.nameOf(chosen) : "No model");
    for (const selector of ["#get-model", "#no-models"]) find(selector, HTMLElement).hidden = listed.length > 0;
    setChildren(find("#model-list", HTMLElement), listed.map((model) => this.#rowOf(model)));
  }

  /** @param {Model} model */
  #rowOf({ id, status }) {
    const row = this.#rows.get(id) ?? this.#newRow(id);
    this.#rows.set(id, row);
    const [name, size, loaded] = [this.#models.nameOf(id), this.#sizes.get(id), status?.value === "loaded"];
    const busy = this.#busy.get(id);
    const state = busy ?? (loaded ? "Loaded" : status?.value === "loading" ? "Loading…" : "");
    find(".choice", HTMLElement, row).ariaCurrent = id === this.#models.chosen ? "true" : null;
    setText(find("strong", HTMLElement, row), name);
    setText(find("small", HTMLElement, row), [size && describeBytes(size), state].filter(Boolean).join(" · "));

    const [toggle, action] = [find(".outlined", HTMLElement, row), loaded ? "Unload" : "Load"];
    setText(toggle, action);
    // A disabled button would lose the focus.
    Object.assign(toggle, { hidden: !status, ariaLabel: `${action} ${name}`, ariaDisabled: busy ? "true" : null });
    return row;
  }

  /** @param {string} id */
  #newRow(id) {
    const choice = element("button", { class: "choice", title: id }, element("strong"), element("small"));
    choice.addEventListener("click", () => {
      this.#dialog.close();
      this.#models.choose(id);
    });
    const toggle = element("button", { class: "outlined" });
    toggle.addEventListener("click", () => this.#toggle(id));
    return element("li", {}, choice, toggle);
  }

  /** @param {string} id */
  async #toggle(id) {
    if (this.#busy.has(id)) return;
    const unloads = this.#models.listed?.find((model) => model.id === id)?.status?.value === "loaded";
    this.#busy.set(id, unloads ? "Unloading…" : "Loading…");
    setText(this.#problem, "");
    this.#draw();
    try {
      await this.#api.post(unloads ? "models/unload" : "models/load", { model: id });
      announce(unloads ? "Unloaded" : "Loaded");
    } catch (error) {
      setText(this.#problem, describe(error));
    }
    await this.#models.refresh();
    this.#busy.delete(id);
    this.#draw();
  }
}
