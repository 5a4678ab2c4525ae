// A conversation is a tree. Editing, continuing or regenerating adds a sibling, a stored message only ever grows, and
// a deleted one leaves its id behind, so two copies of a conversation merge without loss.

/** @import { Attachment } from "./attachment.js" */

/**
 * @typedef {object} Figures
 * @property {number} [promptTokens] Cached ones included.
 * @property {number} [cachedTokens]
 * @property {number} [promptRate] Tokens a second.
 * @property {number} [replyTokens]
 * @property {number} [replyRate]
 * @property {number} [reasoningSeconds]
 *
 * @typedef {object} Call
 * @property {string} id
 * @property {string} name As the model knows the tool.
 * @property {string} arguments As the model wrote them.
 * @property {string} [server] The MCP server's host.
 * @property {"started" | "done" | "failed" | "denied"} [state] Absent until the user has decided.
 * @property {string} [result]
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} parent Empty for a first message.
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {Attachment[]} [attachments]
 * @property {string} [reasoning]
 * @property {Call[]} [calls] The reply to their results is this message's child.
 * @property {string} [model]
 * @property {string} [finish] The server's finish_reason, "stopped", "failed" or "edited". Absent while a reply is
 *   written, and until its calls are settled.
 * @property {Figures} [figures]
 *
 * @typedef {object} Conversation
 * @property {string} id
 * @property {string} title
 * @property {number} updated When it was last added to or renamed, in milliseconds since 1970.
 * @property {string} selected A message on the branch that is shown.
 * @property {Message[]} messages Each comes after its parent.
 * @property {string[]} [deleted] The ids of former messages.
 * @property {string} [system] Its own system prompt, in place of the settings'.
 * @property {number} [systemUpdated] When that was last set or removed.
 */

/** crypto.randomUUID is missing on plain-http origins. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {string} firstMessage
 * @returns {Conversation}
 */
export function newConversation(firstMessage) {
  const characters = [...firstMessage.trim().slice(0, 400).replace(/\s+/g, " ")];
  const title = characters.length > 60 ? `${characters.slice(0, 59).join("")}…` : characters.join("");
  return { id: newId(), title, updated: Date.now(), selected: "", messages: [] };
}

/**
 * @param {Conversation} conversation
 * @param {Omit<Message, "id">} fields
 */
export function addMessage(conversation, fields) {
  /** @type {Message} */
  const message = { id: newId(), ...fields };
  conversation.messages.push(message);
  conversation.selected = message.id;
  conversation.updated = Date.now();
  return message;
}

/**
 * Removes these messages, and all that follow from them.
 * @param {Conversation} conversation
 * @param {string[]} ids
 */
export function removeMessages(conversation, ids) {
  const deleted = new Set([...conversation.deleted ?? [], ...ids]);
  if (deleted.size === 0) return;
  for (const { id, parent } of conversation.messages) if (deleted.has(parent)) deleted.add(id);
  conversation.selected = pathTo(conversation, conversation.selected).findLast(({ id }) => !deleted.has(id))?.id ?? "";
  conversation.messages = conversation.messages.filter(({ id }) => !deleted.has(id));
  conversation.deleted = [...deleted];
}

/**
 * Gives new ids to the messages of `imported` that were deleted here, so that a merge brings them back.
 * @param {Conversation} imported
 * @param {Conversation} [here]
 */
export function restoreMessages(imported, here) {
  const deleted = new Set(here?.deleted);
  const renew = (/** @type {string} */ id) => {
    while (deleted.has(id)) id += "+"; // the same at each import, so that a second one adds nothing
    return id;
  };
  for (const message of imported.messages) {
    Object.assign(message, { id: renew(message.id), parent: renew(message.parent) });
  }
  imported.deleted = undefined; // an import deletes nothing
}

/**
 * @param {Conversation} conversation
 * @param {string | undefined} system
 */
export function setSystemPrompt(conversation, system) {
  Object.assign(conversation, { system, systemUpdated: Math.max(Date.now(), (conversation.systemUpdated ?? 0) + 1) });
}

/**
 * The messages from the first to `id`.
 * @param {Conversation} conversation
 * @param {string} id
 */
export function pathTo(conversation, id) {
  const path = [];
  for (const message of conversation.messages.toReversed()) {
    if (message.id !== id) continue;
    path.push(message);
    id = message.parent;
  }
  return path.reverse();
}

/**
 * The branch to show: up to the selected message, and from there the newest answer to each.
 * @param {Conversation} conversation
 */
export function shownBranch(conversation) {
  const newestChild = new Map(conversation.messages.map((message) => [message.parent, message]));
  const branch = pathTo(conversation, conversation.selected);
  for (let next; (next = newestChild.get(branch.at(-1)?.id ?? ""));) branch.push(next);
  return branch;
}

/**
 * A number that rises as a reply is written, and as each of its calls moves on.
 * @param {Message} message
 */
export function extent({ content, reasoning = "", calls = [] }) {
  const steps = calls.reduce((sum, { state }) => sum + (!state ? 1 : state === "started" ? 2 : 3), 0);
  return content.length + reasoning.length + steps;
}

/** @param {Message} message */
export function isEmpty(message) {
  return extent(message) === 0 && !message.attachments?.length;
}

/**
 * The blobs of all its messages, by id.
 * @param {{messages: Message[]}} conversation
 */
export function attachmentsOf({ messages }) {
  return new Map(messages.flatMap(({ attachments = [] }) => attachments.map(({ id, blob }) => [id, blob])));
}

/**
 * Adds to `conversation` what another copy of it knows. The branch that it shows stays selected.
 * @param {Conversation} conversation
 * @param {Conversation} other
 */
export function merge(conversation, other) {
  conversation.selected = shownBranch(conversation).at(-1)?.id ?? "";
  const known = new Map(conversation.messages.map((message) => [message.id, message]));
  for (const theirs of other.messages) {
    const ours = known.get(theirs.id);
    if (!ours) known.set(theirs.id, theirs);
    else if (!ours.finish && extent(theirs) >= extent(ours) + (theirs.finish ? 0 : 1)) {
      Object.assign(ours, theirs);
    }
  }
  conversation.messages = [...known.values()];
  removeMessages(conversation, other.deleted ?? []);
  const { system, systemUpdated = 0 } = other;
  if (systemUpdated > (conversation.systemUpdated ?? 0)) Object.assign(conversation, { system, systemUpdated });
  if (other.updated > conversation.updated) Object.assign(conversation, { title: other.title, updated: other.updated });
}
