import { setSystemPrompt } from "./conversation.js";
import { find, setText } from "./dom.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { Settings } from "./settings.js" */
/** @import { Store } from "./store.js" */

/** The open chat's own system prompt: the card above its messages, and the dialog that edits it. */
export class SystemPrompt {
  #dialog = find("#system", HTMLDialogElement);
  #field = find("textarea", HTMLTextAreaElement, this.#dialog);
  /** @type {Conversation | undefined} */
  #conversation;
  /**
   * For a chat that has no message yet.
   * @type {string | undefined}
   */
  #draft;
  #store;

  /** @param {{settings: Settings, store: Store}} services */
  constructor({ settings, store }) {
    this.#store = store;
    const reset = find(".default", HTMLElement, this.#dialog);
    for (const opener of ["#open-system", "#system-card"]) {
      find(opener, HTMLElement).addEventListener("click", () => {
        this.#field.value = this.#text ?? settings.get("system");
        reset.hidden = this.#text === undefined;
        this.#dialog.showModal();
      });
    }
    reset.addEventListener("click", () => this.#set(undefined));
    find("form", HTMLElement, this.#dialog).addEventListener("submit", () => {
      const text = this.#field.value.trim() && this.#field.value;
      this.#set(text || (settings.get("system") ? "" : undefined));
    });
  }

  /** @param {Conversation} [conversation] */
  show(conversation) {
    this.#conversation = conversation;
    find("#system-card", HTMLElement).hidden = !this.#text;
    setText(find("#system-card span", HTMLElement), this.#text ?? "");
    find("#open-system", HTMLElement).classList.toggle("set", this.#text !== undefined);
  }

  /** @param {Conversation} conversation One that has just been started. */
  handOver(conversation) {
    if (this.#draft !== undefined) setSystemPrompt(conversation, this.#draft);
    this.#draft = undefined;
  }

  get #text() {
    return this.#conversation ? this.#conversation.system : this.#draft;
  }

  /** @param {string | undefined} text */
  #set(text) {
    this.#dialog.close();
    if (!this.#conversation) {
      this.#draft = text;
      return this.show();
    }
    setSystemPrompt(this.#conversation, text);
    this.#store.save(this.#conversation);
  }
}
