import { toPart } from "./attachment.js";
import { addMessage, pathTo, textLength } from "./conversation.js";
import { readFigures } from "./figures.js";
import { announce, describe } from "./notices.js";

/** @import { Api } from "./api.js" */
/** @import { Conversation, Message } from "./conversation.js" */
/** @import { Models } from "./models.js" */
/** @import { Settings } from "./settings.js" */
/** @import { Store } from "./store.js" */

/**
 * @typedef {object} Running
 * @property {Message} message
 * @property {AbortController} controller
 * @property {number} [promptShare] How much of the prompt the server has read, from 0 to 1.
 */

const SAVE_MILLISECONDS = 2000;

/**
 * @param {Message[]} path
 * @param {string} [system]
 */
async function requestMessages(path, system) {
  const messages = await Promise.all(path.map(async ({ role, content, attachments = [], reasoning }) => {
    const text = content ? [{ type: "text", text: content }] : [];
    return {
      role,
      content: attachments.length > 0 ? [...await Promise.all(attachments.map(toPart)), ...text] : content,
      reasoning_content: reasoning || undefined,
    };
  }));
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

/** The replies that are being written, at most one for each conversation. Dispatches "progress". */
export class Replies extends EventTarget {
  /** @type {Map<Conversation, Running>} */
  running = new Map();
  /**
   * Why a conversation's last request failed, and the message that it was to answer.
   * @type {WeakMap<Conversation, {text: string, parent: string}>}
   */
  failures = new WeakMap();
  #services;

  /** @param {{api: Api, models: Models, settings: Settings, store: Store}} services */
  constructor(services) {
    super();
    this.#services = services;
    services.store.addEventListener("change", () => {
      for (const conversation of this.running.keys()) if (!this.#exists(conversation)) this.stop(conversation);
    });
    addEventListener("beforeunload", (event) => this.running.size > 0 && event.preventDefault());
  }

  /** @param {Conversation} conversation */
  stop(conversation) {
    this.running.get(conversation)?.controller.abort();
  }

  /**
   * @param {Conversation} conversation
   * @param {string} parent The message to answer.
   */
  async start(conversation, parent) {
    if (this.running.has(conversation)) return;
    const { models, store } = this.#services;
    const before = conversation.selected;
    const message = addMessage(conversation, { parent, role: "assistant", content: "", model: models.chosen });
    const running = { message, controller: new AbortController() };
    this.failures.delete(conversation);
    this.running.set(conversation, running);
    store.save(conversation);
    announce("Writing a reply");

    const saving = setInterval(() => this.#exists(conversation) && store.save(conversation), SAVE_MILLISECONDS);
    const { signal } = running.controller;
    try {
      await this.#receive(conversation, running);
      announce(`Reply: ${message.content}`);
    } catch (error) {
      message.finish = signal.aborted ? "stopped" : "failed";
      if (signal.aborted) announce("Stopped");
      else this.failures.set(conversation, { text: describe(error), parent });
    }
    clearInterval(saving);

    this.running.delete(conversation);
    if (textLength(message) === 0) {
      conversation.messages = conversation.messages.filter((other) => other !== message);
      if (conversation.selected === message.id) conversation.selected = before;
    }
    if (this.#exists(conversation)) store.save(conversation);
    // The model may have only now been loaded, or the server restarted with another.
    if (message.finish !== "failed") models.refresh();
  }

  /** @param {Conversation} conversation */
  #exists(conversation) {
    return this.#services.store.get(conversation.id) === conversation;
  }

  /**
   * @param {Conversation} conversation
   * @param {Running} running
   */
  async #receive(conversation, running) {
    const { api, settings } = this.#services;
    const { message, controller } = running;
    const request = {
      model: message.model || undefined,
      ...settings.requestFields(),
      messages: await requestMessages(pathTo(conversation, message.parent), settings.get("system")),
    };
    const figures = message.figures ??= {};
    let finish, reasoningStart;
    for await (const chunk of api.chat(request, controller.signal)) {
      const choice = chunk.choices?.find((/** @type {{index?: number}} */ choice) => !choice.index);
      const reasoning = choice?.delta?.reasoning_content;
      if (reasoning) {
        message.reasoning = (message.reasoning ?? "") + reasoning;
        reasoningStart ??= performance.now();
        figures.reasoningSeconds = Math.round(performance.now() - reasoningStart) / 1000;
      }
      message.content += choice?.delta?.content ?? "";
      message.model = chunk.model || message.model;
      finish ??= choice?.finish_reason;
      readFigures(figures, chunk);
      const progress = chunk.prompt_progress;
      if (progress?.total > 0) running.promptShare = progress.processed / progress.total;
      this.dispatchEvent(new Event("progress"));
    }
    if (!finish) throw new Error("The connection closed before the reply was complete.");
    if (textLength(message) === 0) throw new Error("The model gave an empty reply.");
    message.finish = finish;
  }
}
