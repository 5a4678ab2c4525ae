import { find, setText } from "./dom.js";
import { describeBytes } from "./figures.js";
import { announce, describe, showNotice } from "./notices.js";

/** @import { Api } from "./api.js" */
/** @import { Models } from "./models.js" */

/** Has the server download a model, one at a time. It goes on while its dialog is closed. */
export class DownloadForm {
  #form = find("#download", HTMLFormElement);
  #name = find("input", HTMLInputElement, this.#form);
  #button = find("button", HTMLButtonElement, this.#form);
  #bar = find("progress", HTMLProgressElement, this.#form);
  #note = find(".note", HTMLElement, this.#form);
  /** @type {AbortController | undefined} */
  #controller;
  #api;
  #models;

  /**
   * @param {Api} api
   * @param {Models} models
   */
  constructor(api, models) {
    this.#api = api;
    this.#models = models;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#controller) this.#download(this.#name.value.trim());
    });
    this.#button.addEventListener("click", (event) => {
      if (!this.#controller) return;
      event.preventDefault();
      // Neither a double click on Download, nor Enter in the field, means to stop.
      const isEnter = event.detail === 0 && document.activeElement === this.#name;
      if (event.detail < 2 && !isEnter) this.#controller.abort();
    });
    addEventListener("beforeunload", (event) => this.#controller && event.preventDefault());
  }

  /** @param {string} name */
  async #download(name) {
    const controller = new AbortController();
    const before = new Set(this.#models.listed?.map(({ id }) => id));
    this.#setRunning(controller);
    this.#say(`Looking for ${name}…`);
    try {
      const files = new Set();
      for await (const { digest, completed = 0, total = 0 } of this.#api.pull(name, controller.signal)) {
        if (total === 0) continue;
        this.#bar.value = completed / total;
        this.#say(`File ${files.add(digest).size}: ${describeBytes(completed)} of ${describeBytes(total)}`);
      }
      await this.#models.refresh();
      this.#name.value = "";
      const isNew = this.#models.listed?.some(({ id }) => !before.has(id));
      this.#conclude(isNew ? `${name} is ready.` : `${name} was here already, or is a model for embeddings or speech.`);
    } catch (error) {
      if (controller.signal.aborted) this.#conclude("Stopped. Downloading it again goes on from here.");
      else this.#conclude(`${name} was not downloaded: ${describe(error)}`, true);
    }
    this.#setRunning(undefined);
  }

  /** @param {AbortController | undefined} controller */
  #setRunning(controller) {
    this.#controller = controller;
    this.#name.readOnly = controller !== undefined;
    this.#bar.hidden = !controller;
    this.#bar.removeAttribute("value");
    this.#button.className = controller ? "outlined" : "primary";
    setText(this.#button, controller ? "Stop" : "Download");
  }

  /**
   * @param {string} text
   * @param {boolean} [failed]
   */
  #say(text, failed = false) {
    setText(this.#note, text);
    this.#note.classList.toggle("problem", failed);
  }

  /**
   * @param {string} text
   * @param {boolean} [failed]
   */
  #conclude(text, failed) {
    this.#say(text, failed);
    if (this.#form.closest("dialog")?.open) announce(text);
    else showNotice("download", text, failed ? "alert" : "status");
  }
}
