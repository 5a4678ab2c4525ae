import { runCalls } from "./calls.js";
import { addMessage, extent, pathTo, removeMessages } from "./conversation.js";
import { announce, describe } from "./notices.js";
import { readReply, WAITING } from "./reply_reader.js";
import { requestMessages } from "./request.js";
import { toFunctions } from "./tools.js";

/** @import { Api } from "./api.js" */
/** @import { Call, Conversation, Message } from "./conversation.js" */
/** @import { Models } from "./models.js" */
/** @import { Settings } from "./settings.js" */
/** @import { Store } from "./store.js" */
/** @import { Offer, Tools } from "./tools.js" */

/**
 * @typedef {object} Running
 * @property {Message} message
 * @property {AbortController} controller
 * @property {string} activity What is going on, while no text arrives to show it.
 * @property {{call: Call, answer: (allowed: boolean) => void}} [question] The call that waits for the user.
 */

const SAVE_MILLISECONDS = 2000;

/** The replies that are being written, at most one for each conversation. Dispatches "progress". */
export class Replies extends EventTarget {
  /** @type {Map<Conversation, Running>} */
  running = new Map();
  /**
   * Why a conversation's last request failed, and what it was started with.
   * @type {WeakMap<Conversation, {text: string, parent: string, begun?: Message}>}
   */
  failures = new WeakMap();
  #services;

  /** @param {{api: Api, models: Models, settings: Settings, store: Store, tools: Tools}} services */
  constructor(services) {
    super();
    this.#services = services;
    services.store.addEventListener("change", () => {
      for (const [conversation, { message }] of this.running) {
        if (!this.#exists(conversation) || !conversation.messages.includes(message)) this.stop(conversation);
      }
    });
    addEventListener("beforeunload", (event) => this.running.size > 0 && event.preventDefault());
  }

  /** @param {Conversation} conversation */
  stop(conversation) {
    this.running.get(conversation)?.controller.abort();
  }

  /**
   * Writes a reply, and another after each round of tool calls.
   * @param {Conversation} conversation
   * @param {string} parent The message to answer.
   * @param {Message} [begun] An earlier answer to it, which the new one is to continue.
   */
  async start(conversation, parent, begun) {
    if (this.running.has(conversation)) return;
    const { models, store, tools } = this.#services;
    const controller = new AbortController();
    const { signal } = controller;
    const offer = tools.offer(signal);
    let listing = tools.servers.some(({ enabled }) => enabled);
    this.failures.delete(conversation);
    announce("Writing a reply");
    const saveText = () => this.running.get(conversation)?.message.calls || this.#save(conversation);
    const saving = setInterval(saveText, SAVE_MILLISECONDS);

    for (let goesOn = true; goesOn && !signal.aborted;) {
      const before = conversation.selected;
      const message = addMessage(conversation, {
        parent,
        role: "assistant",
        content: begun?.content ?? "",
        reasoning: begun?.reasoning,
        model: models.chosen,
        figures: { reasoningSeconds: begun?.figures?.reasoningSeconds },
      });
      const running = { message, controller, activity: listing ? "Listing the tools…" : WAITING };
      listing = false;
      this.running.set(conversation, running);
      store.save(conversation);
      try {
        goesOn = await this.#write(conversation, running, await offer, begun);
      } catch (error) {
        goesOn = false;
        message.finish = signal.aborted ? "stopped" : "failed";
        if (signal.aborted) announce("Stopped");
        else this.failures.set(conversation, { text: describe(error), parent, begun });
      }
      if (!addsTo(message, begun)) {
        if (conversation.selected === message.id) conversation.selected = before;
        removeMessages(conversation, [message.id]);
      }
      [parent, begun] = [message.id, undefined];
    }

    clearInterval(saving);
    this.running.delete(conversation);
    this.#save(conversation);
    // The model may have only now been loaded, or the server restarted with another.
    if (!this.failures.has(conversation)) models.refresh();
  }

  /** @param {Conversation} conversation */
  #exists(conversation) {
    return this.#services.store.get(conversation.id) === conversation;
  }

  /** @param {Conversation} conversation */
  #save(conversation) {
    if (this.#exists(conversation)) this.#services.store.save(conversation);
  }

  /**
   * Returns whether the model is now to be given the results of its calls.
   * @param {Conversation} conversation
   * @param {Running} running
   * @param {Offer} offer
   * @param {Message} [begun]
   */
  async #write(conversation, running, offer, begun) {
    const { api, settings } = this.#services;
    const { message, controller } = running;
    const progress = () => this.dispatchEvent(new Event("progress"));
    running.activity = WAITING;
    progress();
    const path = [...pathTo(conversation, message.parent), ...begun ? [begun] : []];
    const request = {
      model: message.model || undefined,
      tools: toFunctions(offer),
      ...settings.requestFields(),
      messages: await requestMessages(path, conversation.system ?? settings.get("system")),
    };
    const finish = await readReply(api.chat(request, controller.signal), running, progress);
    if (!addsTo(message, begun)) throw new Error(begun ? "The model added nothing." : "The model gave an empty reply.");
    if (!message.calls) announce(`Reply: ${message.content}`);
    const goesOn = await runCalls(running, offer, () => this.#save(conversation));
    message.finish = finish;
    return goesOn;
  }
}

/**
 * @param {Message} message
 * @param {Message} [begun]
 */
function addsTo(message, begun) {
  return extent(message) > (begun ? extent(begun) : 0);
}
