import { merge } from "./conversation.js";
import { fromRecord, toRecord } from "./format.js";
import { describe, hideNotice, showNotice } from "./notices.js";

/** @import { Conversation } from "./conversation.js" */

const TABLE = "conversations";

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
  #database = openDatabase();
  #otherTabs = new BroadcastChannel("taruca.conversations");

  async load() {
    this.#otherTabs.onmessage = (event) => this.#reload(event.data).catch(reportUnreadable);
    addEventListener("beforeunload", (event) => this.#unsaved.size > 0 && event.preventDefault());
    try {
      for (const record of await this.#transact("readonly", (table) => table.getAll())) {
        try {
          this.#absorb(fromRecord(record));
        } catch (error) {
          reportUnreadable(error); // it stays in the database, for a page that can read it
        }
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
      await this.#transact("readwrite", (table) => table.delete(id));
      this.#otherTabs.postMessage(id);
    } catch (error) {
      showNotice("delete", `The conversation may come back: the browser did not delete it (${describe(error)}).`);
    }
    await this.save();
  }

  /** @param {string} id */
  async #write(id) {
    try {
      // Reading and writing in one transaction keeps what another tab has written meanwhile.
      await this.#transact("readwrite", (table) => {
        const reading = table.get(id);
        reading.onsuccess = () => {
          const conversation = this.get(id);
          if (!conversation) return;
          try {
            if (reading.result) merge(conversation, fromRecord(reading.result));
            table.put(toRecord(conversation));
          } catch {
            table.transaction.abort(); // a record that this page cannot read is not overwritten
          }
        };
        return reading;
      });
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
    const record = await this.#transact("readonly", (table) => table.get(id));
    if (!record) return this.#forget(id);
    this.#absorb(fromRecord(record));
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

  /**
   * The request's result, once its transaction has been committed.
   * @template T
   * @param {IDBTransactionMode} mode
   * @param {(table: IDBObjectStore) => IDBRequest<T>} makeRequest
   * @returns {Promise<T>}
   */
  async #transact(mode, makeRequest) {
    const transaction = (await this.#database).transaction(TABLE, mode);
    const request = makeRequest(transaction.objectStore(TABLE));
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error ?? new Error("the saved copy cannot be read"));
    });
  }
}

/** @returns {Promise<IDBDatabase>} */
function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("taruca", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(TABLE, { keyPath: "id" });
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close(); // lets a newer page upgrade it
      resolve(request.result);
    };
  });
}

/** @param {unknown} error */
function reportUnreadable(error) {
  showNotice("unreadable", `Not every saved conversation could be read: ${describe(error)}.`);
}
