// Conversations to and from files.

import { restoreMessages } from "./conversation.js";
import { element } from "./dom.js";
import { fromFile, toFile } from "./format.js";
import { describe, showNotice } from "./notices.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { Store } from "./store.js" */

/**
 * @param {Conversation[]} conversations
 * @param {string} name
 */
export async function exportFile(conversations, name) {
  try {
    const address = URL.createObjectURL(new Blob([await toFile(conversations)], { type: "application/json" }));
    element("a", { href: address, download: `${name}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
  } catch (error) {
    showNotice("export", `The export failed (${describe(error)}). Try the conversations one at a time.`);
  }
}

/**
 * Takes all of a file or none of it.
 * @param {File} file
 * @param {Store} store
 */
export async function importFile(file, store) {
  try {
    const conversations = fromFile(await file.text());
    for (const conversation of conversations) restoreMessages(conversation, store.get(conversation.id));
    await store.save(...conversations);
    const count = conversations.length;
    showNotice("import", `Imported ${count} ${count === 1 ? "conversation" : "conversations"}.`, "status");
  } catch (error) {
    showNotice("import", `${file.name} cannot be imported: ${describe(error)}.`);
  }
}
