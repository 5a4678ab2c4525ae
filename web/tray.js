import { attachmentView } from "./attachment_view.js";
import { element, find, setChildren } from "./dom.js";
import { announce, describe, hideNotice, showNotice } from "./notices.js";
import { fromUserFile } from "./user_file.js";

/** @import { Attachment } from "./attachment.js" */
/** @import { Services } from "./user_file.js" */

/**
 * The items of a list, each with its attachment once that is ready.
 * @typedef {Map<HTMLElement, Attachment | undefined>} Draft
 */

/** The attachments of the next message, which come by the button, by pasting or by dropping. */
export class Tray {
  #list = find("#tray", HTMLElement);
  #chooser = find("#attach-file", HTMLInputElement);
  /**
   * By conversation.
   * @type {Map<string, Draft>}
   */
  #drafts = new Map();
  /** @type {Draft} */
  #draft = new Map();
  #services;

  /** @param {Services} services */
  constructor(services) {
    this.#services = services;
    services.models.addEventListener("change", () => this.#offer());
    find("#attach", HTMLElement).addEventListener("click", () => this.#chooser.click());
    this.#chooser.addEventListener("change", () => {
      this.#add([...this.#chooser.files ?? []]);
      this.#chooser.value = "";
    });
    find("#prompt", HTMLElement).addEventListener("paste", (event) => {
      const { files = [], types = [] } = event.clipboardData ?? {};
      // Office programs add a picture of the text that was copied.
      if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add([...files]);
    });
    // A browser would leave the page to show a dropped file.
    for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
      addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        find("#composer", HTMLElement).classList.toggle("dropping", type === "dragover");
        if (type === "drop") this.#add([...event.dataTransfer.files]);
      });
    }
  }

  /** Nothing while a file is being prepared. */
  get attachments() {
    const ready = [...this.#draft.values()].filter((attachment) => attachment !== undefined);
    return ready.length === this.#draft.size ? ready : undefined;
  }

  clear() {
    this.#draft.clear();
    this.#draw();
  }

  /**
   * @param {string} from A conversation's id.
   * @param {string} to
   */
  switchDraft(from, to) {
    this.#drafts.set(from, this.#draft);
    this.#draft = this.#drafts.get(to) ?? new Map();
    this.#drafts.delete(to);
    this.#draw();
  }

  #offer() {
    const { vision, audio, video } = this.#services.models.modalities;
    const kinds = ["text", "code", "PDFs", ...vision ? ["pictures"] : [], ...audio ? ["audio"] : []];
    if (video) kinds.push("video");
    const button = find("#attach", HTMLElement);
    button.title = button.ariaLabel = `Attach ${kinds.slice(0, -1).join(", ")} or ${kinds.at(-1)}`;
  }

  /** @param {File[]} files */
  async #add(files) {
    const draft = this.#draft;
    const items = files.map(({ name }) => element("li", { class: "waiting" }, element("span", {}, name)));
    for (const item of items) draft.set(item, undefined);
    this.#draw();
    hideNotice("attach");
    find("#prompt", HTMLElement).focus();
    const problems = [];
    for (const [index, file] of files.entries()) { // one at a time, since decoding takes much memory
      try {
        const attachment = await fromUserFile(file, this.#services);
        const item = attachmentView(attachment, () => draft.delete(item));
        draft.set(item, attachment);
        announce(`Attached ${file.name}`);
      } catch (error) {
        problems.push(`${file.name} cannot be attached: ${describe(error)}.`);
        showNotice("attach", problems.join(" "));
      }
      draft.delete(items[index]);
      this.#draw();
    }
  }

  #draw() {
    setChildren(this.#list, [...this.#draft.keys()]);
    find("#send", HTMLButtonElement).disabled = this.attachments === undefined;
  }
}
