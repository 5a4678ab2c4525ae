import { merge } from "./conversation.js";
import { Database } from "./database.js";
import { describe, hideNotice, showNotice } from "./notices.js";

/** @import { Conversation } from "./conversation.js" */

/**
 * The conversations, in memory and in IndexedDB. Tabs tell each other of their changes. What cannot be written
 * stays in memory, and is tried again at the next change. Dispatches "change".
 */
export class Store extends EventTarget {
  /** @type {Map<string, Conversation>} */
  #conversations = new Map();
  /**
   * The ids whose last write failed.
   * @type {Set<string>}
   */
  #unsaved = new Set();
  #database = new Database();
  #otherTabs = new BroadcastChannel("taruca.conversations");

  async load() {
    this.#otherTabs.onmessage = (event) => this.#reload(event.data).catch(reportUnreadable);
    addEventListener("beforeunload", (event) => this.#unsaved.size > 0 && event.preventDefault());
    try {
      for (const result of await this.#database.readAll()) {
        if (result.status === "rejected") reportUnreadable(result.reason); // it stays, for a page that can read it
        else if (result.value) this.#absorb(result.value);
      }
    } catch (error) {
      reportUnreadable(error);
    }
    this.#changed();
  }

  /** Newest first. */
  all() {
    return [...this.#conversations.values()].sort((one, other) => other.updated - one.updated);
  }

  /** @param {string} id */
  get(id) {
    return this.#conversations.get(id);
  }

  /**
   * Adds a conversation, or merges it with the one that has its id.
   * @param {Conversation[]} conversations
   */
  async save(...conversations) {
    for (const conversation of conversations) this.#absorb(conversation);
    this.#changed();
    for (const id of new Set([...conversations.map(({ id }) => id), ...this.#unsaved])) await this.#write(id);
    if (this.#unsaved.size === 0) hideNotice("unsaved");
  }

  /** @param {string} id */
  async remove(id) {
    this.#forget(id);
    try {
      await this.#database.remove(id);
      this.#otherTabs.postMessage(id);
    } catch (error) {
      showNotice("delete", `The conversation may come back: the browser did not delete it (${describe(error)}).`);
    }
    await this.save();
  }

  /** @param {string} id */
  async #write(id) {
    try {
      await this.#database.write(id, () => this.get(id));
      this.#unsaved.delete(id);
      this.#otherTabs.postMessage(id);
    } catch (error) {
      this.#unsaved.add(id);
      const text = error instanceof Error && error.name === "QuotaExceededError"
        ? "the browser's storage is full. Export or delete some conversations."
        : `${describe(error)}. Export what you want to keep.`;
      showNotice("unsaved", `Changes are not saved, and last only while this tab is open: ${text}`);
    }
  }

  /** @param {string} id */
  async #reload(id) {
    const conversation = await this.#database.read(id);
    if (!conversation) return this.#forget(id);
    this.#absorb(conversation);
    this.#changed();
  }

  /** @param {Conversation} conversation */
  #absorb(conversation) {
    const known = this.get(conversation.id);
    if (!known) this.#conversations.set(conversation.id, conversation);
    else if (known !== conversation) merge(known, conversation);
  }

  /** @param {string} id */
  #forget(id) {
    this.#conversations.delete(id);
    this.#unsaved.delete(id);
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}

/** @param {unknown} error */
function reportUnreadable(error) {
  showNotice("unreadable", `Not every saved conversation could be read: ${describe(error)}.`);
}
