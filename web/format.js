// How conversations are written, in the browser's store and in exported files. docs/chat-page.md describes it.

import { fromDataUrl, toDataUrl } from "./attachment.js";
import { attachmentsOf, isEmpty } from "./conversation.js";

/** @import { Call, Conversation, Message } from "./conversation.js" */

const FORMAT = "taruca-conversations";
const VERSION = 3; // each has only added to the one before: see docs/internals/compatibility.md
const CALL_STATES = [undefined, "started", "done", "failed", "denied"];

/**
 * A reply is not kept until it has some text. Attachments' blobs are kept beside the record.
 * @param {Conversation} conversation
 */
export function toRecord(conversation) {
  const empty = conversation.messages.find((message) => message.id === conversation.selected && isEmpty(message));
  const selected = empty?.parent ?? conversation.selected;
  const messages = conversation.messages.filter((message) => !isEmpty(message)).map((message) => ({
    ...message,
    attachments: message.attachments?.map(({ id, name }) => ({ id, name })),
  }));
  return { version: VERSION, ...conversation, selected, messages };
}

/** @param {Conversation[]} conversations */
export async function toFile(conversations) {
  const records = await Promise.all(conversations.map(async (conversation) => {
    const record = toRecord(conversation);
    const files = [];
    for (const [id, blob] of attachmentsOf(conversation)) files.push([id, await toDataUrl(blob)]);
    return { ...record, deleted: undefined, files: Object.fromEntries(files) };
  }));
  return JSON.stringify({ format: FORMAT, conversations: records }, null, 1);
}

/**
 * @param {string} text
 * @returns {Conversation[]}
 */
export function fromFile(text) {
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Error("it is not JSON");
  }
  if (file?.format !== FORMAT || !Array.isArray(file.conversations)) {
    throw new Error("it is not a file that this page exported");
  }
  return file.conversations.map((/** @type {any} */ record) =>
    fromRecord(record, new Map(Object.entries(record?.files ?? {}).map(([id, url]) => [id, fromDataUrl(url)])))
  );
}

/**
 * Checks everything that the page relies on, and drops what it does not know.
 * @param {any} record
 * @param {Map<string, Blob | undefined>} blobs By their attachments' ids.
 * @returns {Conversation}
 */
export function fromRecord(record, blobs) {
  if (!Number.isInteger(record?.version) || record.version < 1 || record.version > VERSION) {
    throw new Error(`a conversation has version ${record?.version}, and this page reads versions 1 to ${VERSION}`);
  }
  const { id, title, updated, selected, messages, deleted, system, systemUpdated } = record;
  expect(typeof id === "string" && /^[\w-]+$/.test(id), "a conversation's id");
  expect(typeof title === "string", "a conversation's title");
  expect(typeof updated === "number" && !Number.isNaN(new Date(updated).getTime()), `the date of "${title}"`);
  expect(typeof selected === "string" && Array.isArray(messages), `the list of messages in "${title}"`);
  expect(isOptionalText(system) && Number.isFinite(systemUpdated ?? 0), `the system prompt of "${title}"`);
  const isId = (/** @type {unknown} */ id) => typeof id === "string" && id !== "";
  expect(Array.isArray(deleted ?? []) && (deleted ?? []).every(isId), `the list of deletions in "${title}"`);

  const earlier = new Set([""]);
  /** @type {(message: any, index: number) => Message} */
  const readMessage = (message, index) => {
    const { id, parent, role, content, reasoning, model, finish, figures } = message ?? {};
    const name = `message ${index + 1} of "${title}"`;
    expect(typeof id === "string" && !earlier.has(id), `the id of ${name}`);
    expect(earlier.has(parent), `the parent of ${name}`);
    expect(role === "user" || role === "assistant", `the role of ${name}`);
    expect(Array.isArray(message.attachments ?? []), `the list of attachments of ${name}`);
    const attachments = message.attachments?.map((/** @type {any} */ attachment) => {
      const blob = blobs.get(attachment?.id);
      expect(blob !== undefined && typeof attachment.name === "string", `an attachment of ${name}`);
      return { id: attachment.id, name: attachment.name, blob };
    });
    expect(Array.isArray(message.calls ?? []), `the list of calls of ${name}`);
    const calls = message.calls?.map((/** @type {any} */ call) => readCall(call, name));
    const texts = [content, reasoning ?? "", model ?? "", finish ?? ""];
    const read = {
      id,
      parent,
      role,
      content,
      attachments,
      reasoning: reasoning ?? undefined,
      calls,
      model,
      finish,
      figures,
    };
    expect(texts.every((text) => typeof text === "string") && !isEmpty(read), `the text of ${name}`);
    const numbers = Object.values(figures ?? {});
    expect(numbers.every((value) => value === undefined || Number.isFinite(value)), `a figure of ${name}`);
    earlier.add(id);
    return read;
  };
  return { id, title, updated, selected, messages: messages.map(readMessage), deleted, system, systemUpdated };
}

/**
 * @param {any} call
 * @param {string} owner
 * @returns {Call}
 */
function readCall(call, owner) {
  const { id, name, arguments: given, server, state, result } = call ?? {};
  const hasTexts = [id, name, given].every((text) => typeof text === "string") &&
    [server, result].every(isOptionalText);
  expect(hasTexts && CALL_STATES.includes(state), `a call of ${owner}`);
  return { id, name, arguments: given, server, state, result };
}

/** @param {unknown} value */
function isOptionalText(value) {
  return value === undefined || typeof value === "string";
}

/**
 * @param {boolean} valid
 * @param {string} what
 */
function expect(valid, what) {
  if (!valid) throw new Error(`${what} is missing or damaged`);
}
