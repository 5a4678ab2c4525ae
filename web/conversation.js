// A conversation is a tree. Editing or regenerating adds a sibling, and a stored message only ever grows, so two
// copies of a conversation merge without loss.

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
 * @typedef {object} Message
 * @property {string} id
 * @property {string} parent Empty for a first message.
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {Attachment[]} [attachments]
 * @property {string} [reasoning]
 * @property {string} [model]
 * @property {string} [finish] The server's finish_reason, "stopped" or "failed". Absent while a reply is written.
 * @property {Figures} [figures]
 *
 * @typedef {object} Conversation
 * @property {string} id
 * @property {string} title
 * @property {number} updated When it was last added to or renamed, in milliseconds since 1970.
 * @property {string} selected A message on the branch that is shown.
 * @property {Message[]} messages Each comes after its parent.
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

/** @param {Message} message */
export function textLength(message) {
  return message.content.length + (message.reasoning?.length ?? 0);
}

/** @param {Message} message */
export function isEmpty(message) {
  return textLength(message) === 0 && !message.attachments?.length;
}

/**
 * The blobs of all its messages, by id.
 * @param {Conversation} conversation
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
    if (!ours) conversation.messages.push(theirs);
    else if (!ours.finish && textLength(theirs) >= textLength(ours) + (theirs.finish ? 0 : 1)) {
      Object.assign(ours, theirs);
    }
  }
  if (other.updated > conversation.updated) Object.assign(conversation, { title: other.title, updated: other.updated });
}
