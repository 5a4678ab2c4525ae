import { addMessage, newConversation, removeMessages, shownBranch } from "./conversation.js";
import { find, setChildren, setText } from "./dom.js";
import { describeContext } from "./figures.js";
import { followEnd } from "./follow.js";
import { ReplyView, UserView } from "./message_view.js";
import { announce, ask } from "./notices.js";
import { SystemPrompt } from "./system_prompt.js";
import { fitHeight, setUpTextField } from "./text_field.js";
import { Tray } from "./tray.js";

/** @import { Api } from "./api.js" */
/** @import { Attachment } from "./attachment.js" */
/** @import { Conversation, Message } from "./conversation.js" */
/** @import { Models } from "./models.js" */
/** @import { Replies } from "./replies.js" */
/** @import { Settings } from "./settings.js" */
/** @import { Store } from "./store.js" */

/** The open conversation: its messages, and the box for the next one. The address's fragment is its id. */
export class Chat {
  #prompt = find("#prompt", HTMLTextAreaElement);
  #follow = followEnd();
  /** @type {WeakMap<Message, UserView | ReplyView>} */
  #views = new WeakMap();
  /**
   * Unsent text, by conversation.
   * @type {Map<string, string>}
   */
  #drafts = new Map();
  #id = location.hash.slice(1);
  #drawPending = false;
  #nextDrawTime = 0;
  #models;
  #replies;
  #store;
  #system;
  #tray;

  /** @param {{api: Api, models: Models, replies: Replies, settings: Settings, store: Store}} services */
  constructor({ api, models, replies, settings, store }) {
    this.#models = models;
    this.#replies = replies;
    this.#store = store;
    this.#system = new SystemPrompt({ settings, store });
    this.#tray = new Tray({ api, models });
    store.addEventListener("change", () => this.#draw());
    models.addEventListener("change", () => this.#draw());
    replies.addEventListener("progress", () => this.#drawSoon());
    addEventListener("hashchange", () => this.#open(location.hash.slice(1)));

    setUpTextField(this.#prompt);
    this.#prompt.addEventListener("keydown", (event) => {
      if (event.key === "ArrowUp" && !this.#prompt.value && this.#editLast()) event.preventDefault();
    });
    find("#composer", HTMLElement).addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
    find("#stop", HTMLElement).addEventListener("click", () => {
      this.stop();
      this.focus();
    });
    find("#retry", HTMLElement).addEventListener("click", () => this.#retry());
  }

  stop() {
    if (this.#conversation) this.#replies.stop(this.#conversation);
  }

  /** On a touch screen that would raise the keyboard over the reply. */
  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#prompt.focus();
  }

  get #conversation() {
    return this.#store.get(this.#id);
  }

  get #running() {
    return this.#conversation && this.#replies.running.get(this.#conversation);
  }

  get #branch() {
    return this.#conversation ? shownBranch(this.#conversation) : [];
  }

  /** @param {string} id */
  #open(id) {
    if (id === this.#id) return;
    this.#drafts.set(this.#id, this.#prompt.value);
    this.#tray.switchDraft(this.#id, id);
    this.#id = id;
    this.#views = new WeakMap();
    this.#setPrompt(this.#drafts.get(id) ?? "");
    this.#draw();
    this.#follow(true);
  }

  /** @param {string} text */
  #setPrompt(text) {
    this.#prompt.value = text;
    fitHeight(this.#prompt);
  }

  #send() {
    const [text, attachments] = [this.#prompt.value, this.#tray.attachments];
    if (!attachments || (!text.trim() && attachments.length === 0) || this.#running) return;
    this.#setPrompt("");
    this.#tray.clear();
    // Many templates refuse two turns of the user's in a row, so an unanswered one is replaced by both together.
    const last = this.#branch.at(-1);
    if (last?.role !== "user") return this.#ask(last?.id ?? "", text, attachments);
    const both = [last.content, text].filter(Boolean).join("\n\n");
    this.#ask(last.parent, both, [...last.attachments ?? [], ...attachments]);
  }

  /**
   * @param {string} parent
   * @param {string} content
   * @param {Attachment[]} attachments
   */
  #ask(parent, content, attachments) {
    const conversation = this.#conversation ?? newConversation(content.trim() || attachments[0].name);
    if (!this.#conversation) this.#system.handOver(conversation);
    location.hash = this.#id = conversation.id;
    const message = addMessage(conversation, { parent, role: "user", content });
    if (attachments.length > 0) message.attachments = attachments;
    this.#answer(conversation, message.id);
  }

  /**
   * @param {Conversation} conversation
   * @param {string} parent
   * @param {Message} [begun]
   */
  #answer(conversation, parent, begun) {
    this.#replies.start(conversation, parent, begun);
    this.#follow(true);
    this.focus();
  }

  #retry() {
    const conversation = this.#conversation;
    const failure = conversation && this.#replies.failures.get(conversation);
    const parent = failure?.parent ?? this.#branch.at(-1)?.id;
    if (conversation && parent !== undefined) this.#answer(conversation, parent, failure?.begun);
  }

  /**
   * @param {Message} reply
   * @param {string} content
   */
  #rewrite({ parent, role, content: before, reasoning, calls, model }, content) {
    const conversation = this.#conversation;
    if (!conversation || content === before) return;
    addMessage(conversation, {
      parent,
      role,
      content,
      reasoning,
      calls: structuredClone(calls),
      model,
      finish: "edited",
    });
    this.#showChange(conversation);
    this.focus();
  }

  /** @param {Message} reply */
  async #remove({ id }) {
    const conversation = this.#conversation;
    const isFollowed = conversation?.messages.some(({ parent }) => parent === id);
    const what = isFollowed ? "This version of it, and all the messages that follow it," : "This version of it";
    const text = `${what} will be gone for good.`;
    if (!await ask({ title: "Delete the reply?", text, action: "Delete" })) return;
    if (!conversation || conversation !== this.#conversation) return;
    removeMessages(conversation, [id]);
    this.#showChange(conversation);
    announce("Deleted");
    this.focus();
  }

  /** @param {Conversation} conversation */
  #showChange(conversation) {
    this.#replies.failures.delete(conversation);
    this.#store.save(conversation);
  }

  #editLast() {
    const message = this.#branch.findLast(({ role }) => role === "user");
    const view = message && this.#views.get(message);
    if (this.#running || !(view instanceof UserView)) return false;
    view.startEditing();
    return true;
  }

  /**
   * @param {Message} message
   * @param {number} step
   */
  #switchVersion(message, step) {
    const conversation = this.#conversation;
    if (!conversation) return;
    const versions = conversation.messages.filter(({ parent }) => parent === message.parent);
    const chosen = versions[(versions.indexOf(message) + step + versions.length) % versions.length];
    conversation.selected = chosen.id;
    this.#follow(false);
    this.#showChange(conversation);
    this.#views.get(chosen)?.focusSwitcher(step);
  }

  /** @param {Message} message */
  #viewOf(message) {
    const view = this.#views.get(message) ?? new (message.role === "user" ? UserView : ReplyView)(message, {
      edit: (message, text, attachments) =>
        message.role === "user" ? this.#ask(message.parent, text, attachments) : this.#rewrite(message, text),
      regenerate: ({ parent }) => this.#conversation && this.#answer(this.#conversation, parent),
      resume: (reply) => this.#conversation && this.#answer(this.#conversation, reply.parent, reply),
      remove: (reply) => this.#remove(reply),
      switchVersion: (message, step) => this.#switchVersion(message, step),
    });
    this.#views.set(message, view);
    return view;
  }

  /** The page often shares its processor with the model, so drawing takes at most a tenth of the time. */
  #drawSoon() {
    if (this.#drawPending) return;
    this.#drawPending = true;
    const draw = () => {
      const start = performance.now();
      this.#drawPending = false;
      this.#draw();
      find("#thread", HTMLElement).getBoundingClientRect(); // so that layout is counted too
      this.#nextDrawTime = start + Math.min(1000, Math.max(33, 10 * (performance.now() - start)));
    };
    setTimeout(() => requestAnimationFrame(draw), this.#nextDrawTime - performance.now());
  }

  #draw() {
    const [conversation, branch, running] = [this.#conversation, this.#branch, this.#running];
    const versions = Map.groupBy(conversation?.messages ?? [], ({ parent }) => parent);
    const views = branch.map((message) => this.#viewOf(message));
    setChildren(find("#messages", HTMLElement), views.map(({ root }) => root));
    const last = branch.at(-1);
    for (const view of views) {
      view.update({ versions: versions.get(view.message.parent) ?? [], isLast: view.message === last, running });
    }
    this.#system.show(conversation);

    const failure = conversation && this.#replies.failures.get(conversation);
    find("#unanswered", HTMLElement).hidden = running !== undefined ||
      !(failure || last?.role === "user" || last?.calls);
    setText(find("#failure", HTMLElement), failure?.text ?? "");
    setText(find("#retry", HTMLElement), failure ? "Try again" : "Get a reply");

    find("#welcome", HTMLElement).hidden = branch.length > 0;
    find("#send", HTMLElement).hidden = running !== undefined;
    find("#stop", HTMLElement).hidden = running === undefined;
    const figures = branch.findLast((message) => message.figures?.promptTokens)?.figures;
    setText(find("#context", HTMLElement), describeContext(figures, this.#models.contextLength));
    setText(find("#title", HTMLElement), conversation?.title ?? "New chat");
    setText(find("title", HTMLElement), conversation ? `${conversation.title} · Taruca` : "Taruca");
  }
}
