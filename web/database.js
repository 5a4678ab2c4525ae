// Conversations in IndexedDB. Attachments have a table of their own, so that saving a reply does not write them again.

import { attachmentsOf, merge } from "./conversation.js";
import { fromRecord, toRecord } from "./format.js";

/** @import { Conversation } from "./conversation.js" */
/** @typedef {{conversations: IDBObjectStore, files: IDBObjectStore}} Tables */

/** @returns {Promise<IDBDatabase>} */
function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("taruca", 2);
    request.onupgradeneeded = ({ oldVersion }) => {
      if (oldVersion < 1) request.result.createObjectStore("conversations", { keyPath: "id" });
      if (oldVersion < 2) request.result.createObjectStore("files", { keyPath: ["conversation", "id"] });
    };
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close(); // lets a newer page upgrade it
      resolve(request.result);
    };
  });
}

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * The keys of a conversation's files. An array sorts after any string.
 * @param {string} id
 */
function filesOf(id) {
  return IDBKeyRange.bound([id], [id, []]);
}

/**
 * Blobs stay on disk until they are read.
 * @param {Tables} tables
 * @param {string} id
 */
async function read({ conversations, files }, id) {
  const [record, rows] = await Promise.all([resultOf(conversations.get(id)), resultOf(files.getAll(filesOf(id)))]);
  return record ? fromRecord(record, new Map(rows.map((row) => [row.id, row.blob]))) : undefined;
}

export class Database {
  #opened = open();
  /**
   * Those of this tab's conversations that have been in the database.
   * @type {WeakSet<Conversation>}
   */
  #known = new WeakSet();

  /** Each conversation, or why it cannot be read. */
  readAll() {
    return this.#transact("readonly", async (tables) => {
      const ids = await resultOf(tables.conversations.getAllKeys());
      return await Promise.allSettled(ids.map((id) => this.#read(tables, String(id))));
    });
  }

  /** @param {string} id */
  read(id) {
    return this.#transact("readonly", (tables) => this.#read(tables, id));
  }

  /**
   * Reading and writing in one transaction keeps what another tab has done meanwhile: its messages stay, and what it
   * deleted does not come back. A record that this page cannot read is not overwritten.
   * @param {string} id
   * @param {() => Conversation | undefined} current The conversation, unless it has since been deleted.
   */
  async write(id, current) {
    const written = await this.#transact("readwrite", async (tables) => {
      const saved = await read(tables, id);
      const conversation = current();
      if (!conversation || (!saved && this.#known.has(conversation))) return;
      if (saved) merge(conversation, saved);
      const [stored, kept] = [attachmentsOf(saved ?? { messages: [] }), attachmentsOf(conversation)];
      for (const [file, blob] of kept) if (!stored.has(file)) tables.files.put({ conversation: id, id: file, blob });
      for (const file of stored.keys()) if (!kept.has(file)) tables.files.delete([id, file]);
      tables.conversations.put(toRecord(conversation));
      return conversation;
    });
    if (written) this.#known.add(written);
  }

  /** @param {string} id */
  remove(id) {
    return this.#transact("readwrite", ({ conversations, files }) => {
      files.delete(filesOf(id));
      return resultOf(conversations.delete(id));
    });
  }

  /**
   * @param {Tables} tables
   * @param {string} id
   */
  async #read(tables, id) {
    const conversation = await read(tables, id);
    if (conversation) this.#known.add(conversation);
    return conversation;
  }

  /**
   * The work's result, once its transaction has been committed.
   * @template T
   * @param {IDBTransactionMode} mode
   * @param {(tables: Tables) => Promise<T>} work
   */
  async #transact(mode, work) {
    const transaction = (await this.#opened).transaction(["conversations", "files"], mode);
    const committed = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const tables = { conversations: transaction.objectStore("conversations"), files: transaction.objectStore("files") };
    return (await Promise.all([work(tables), committed]))[0];
  }
}
