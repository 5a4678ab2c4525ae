// How conversations are written, in the browser's store and in exported files. docs/web.md describes it.

import { textLength } from "./conversation.js";

/** @import { Conversation, Message } from "./conversation.js" */

const FORMAT = "taruca-conversations";
const VERSION = 1;

/**
 * A reply is not kept until it has some text.
 * @param {Conversation} conversation
 */
export function toRecord(conversation) {
  const empty = conversation.messages.find((message) => message.id === conversation.selected && !textLength(message));
  const selected = empty?.parent ?? conversation.selected;
  return { version: VERSION, ...conversation, selected, messages: conversation.messages.filter(textLength) };
}

/** @param {Conversation[]} conversations */
export function toFile(conversations) {
  return JSON.stringify({ format: FORMAT, conversations: conversations.map(toRecord) }, null, 1);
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
  return file.conversations.map(fromRecord);
}

/**
 * Checks everything that the page relies on, and drops what it does not know.
 * @param {any} record
 * @returns {Conversation}
 */
export function fromRecord(record) {
  if (record?.version !== VERSION) {
    throw new Error(`a conversation has version ${record?.version}, and this page reads version ${VERSION}`);
  }
  const { id, title, updated, selected, messages } = record;
  expect(typeof id === "string" && /^[\w-]+$/.test(id), "a conversation's id");
  expect(typeof title === "string", "a conversation's title");
  expect(typeof updated === "number" && !Number.isNaN(new Date(updated).getTime()), `the date of "${title}"`);
  expect(typeof selected === "string" && Array.isArray(messages), `the list of messages in "${title}"`);

  const earlier = new Set([""]);
  /** @type {(message: any, index: number) => Message} */
  const readMessage = (message, index) => {
    const { id, parent, role, content, reasoning, model, finish, figures } = message ?? {};
    const name = `message ${index + 1} of "${title}"`;
    expect(typeof id === "string" && !earlier.has(id), `the id of ${name}`);
    expect(earlier.has(parent), `the parent of ${name}`);
    expect(role === "user" || role === "assistant", `the role of ${name}`);
    const texts = [content, reasoning ?? "", model ?? "", finish ?? ""];
    expect(texts.every((text) => typeof text === "string") && textLength(message) > 0, `the text of ${name}`);
    const numbers = Object.values(figures ?? {});
    expect(numbers.every((value) => value === undefined || Number.isFinite(value)), `a figure of ${name}`);
    earlier.add(id);
    return { id, parent, role, content, reasoning, model, finish, figures };
  };
  return { id, title, updated, selected, messages: messages.map(readMessage) };
}

/**
 * @param {boolean} valid
 * @param {string} what
 */
function expect(valid, what) {
  if (!valid) throw new Error(`${what} is missing or damaged`);
}
