import { attachmentView } from "./attachment_view.js";
import { CallView } from "./call_view.js";
import { copyButton } from "./clipboard.js";
import { element, iconButton, setText } from "./dom.js";
import { describeFigures } from "./figures.js";
import { MarkdownView } from "./markdown_view.js";
import { openEditor } from "./message_editor.js";
import { shortName } from "./models.js";

/** @import { Attachment } from "./attachment.js" */
/** @import { Message } from "./conversation.js" */
/** @import { Running } from "./replies.js" */

/**
 * @typedef {object} Actions
 * @property {(message: Message, text: string, attachments: Attachment[]) => void} edit
 * @property {(message: Message) => void} regenerate
 * @property {(message: Message) => void} resume
 * @property {(message: Message) => void} remove
 * @property {(message: Message, step: number) => void} switchVersion
 *
 * @typedef {object} State
 * @property {Message[]} versions The message and its siblings.
 * @property {boolean} isLast
 * @property {Running} [running] The conversation's reply in progress.
 */

const ENDINGS = new Map([
  [undefined, "Unfinished"],
  ["edited", "Edited"],
  ["failed", "Cut short by an error"],
  ["length", "Reached the token limit"],
  ["stopped", "Stopped"],
]);

/** What the user's and the model's messages share: a row of buttons beneath. */
class MessageView {
  root;
  message;
  footer = element("footer");
  /** The buttons that would change the conversation under a running reply. */
  #changing;
  #switcher;
  #actions;

  /**
   * @param {Message} message
   * @param {Actions} actions
   * @param {HTMLButtonElement[]} more The buttons that only this kind of message has.
   */
  constructor(message, actions, more) {
    this.message = message;
    this.#actions = actions;
    const label = message.role === "user" ? "You" : "Assistant";
    this.root = element("article", { class: message.role, "aria-label": label });
    const previous = iconButton("left", "Previous version", () => actions.switchVersion(message, -1));
    const next = iconButton("right", "Next version", () => actions.switchVersion(message, 1));
    this.#switcher = element("span", { class: "versions" }, previous, element("span"), next);
    const edit = iconButton("edit", message.role === "user" ? "Edit" : "Edit reply", () => this.startEditing());
    this.#changing = [previous, next, edit, ...more];
    this.footer.append(this.#switcher, copyButton("Copy message", () => message.content), edit, ...more);
  }

  /** @param {State} state */
  update({ versions, running }) {
    this.#switcher.hidden = versions.length < 2;
    setText(this.#switcher.children[1], `${versions.indexOf(this.message) + 1} / ${versions.length}`);
    for (const button of this.#changing) button.disabled = running !== undefined;
  }

  startEditing() {
    openEditor(this.root, this.message, {
      label: this.message.role === "user" ? "Send" : "Save",
      isBlocked: () => this.#changing[0].disabled,
      submit: (text, attachments) => this.#actions.edit(this.message, text, attachments),
    });
  }

  /** @param {number} step */
  focusSwitcher(step) {
    this.#changing[step < 0 ? 0 : 1].focus({ preventScroll: true });
  }
}

export class UserView extends MessageView {
  /**
   * @param {Message} message
   * @param {Actions} actions
   */
  constructor(message, actions) {
    super(message, actions, []);
    const { content, attachments = [] } = message;
    this.root.append(
      element("ul", { class: "attachments" }, ...attachments.map((attachment) => attachmentView(attachment))),
      ...content ? [element("div", { class: "plain bubble", dir: "auto" }, content)] : [],
      this.footer,
    );
  }
}

export class ReplyView extends MessageView {
  #summary = element("summary");
  #reasoning = new MarkdownView();
  #fold = element("details", { class: "reasoning" }, this.#summary, this.#reasoning.root);
  #waiting = element("p", { class: "waiting" });
  #content = new MarkdownView();
  #ending = element("span", { class: "ending" });
  #figures = element("span", { class: "figures" });
  #calls = element("div");
  /** @type {CallView[]} */
  #callViews = [];
  #resume;
  #growing = false;

  /**
   * @param {Message} message
   * @param {Actions} actions
   */
  constructor(message, actions) {
    const resume = iconButton("forward", "Continue", () => actions.resume(message));
    super(message, actions, [
      iconButton("repeat", "Regenerate", () => actions.regenerate(message)),
      resume,
      iconButton("trash", "Delete reply", () => actions.remove(message)),
    ]);
    this.#resume = resume;
    this.footer.append(this.#ending, this.#figures);
    this.root.append(this.#fold, this.#content.root, this.#waiting, this.#calls, this.footer);
    this.#fold.addEventListener("toggle", () => this.#showReasoning());
  }

  /**
   * @override
   * @param {State} state
   */
  update(state) {
    super.update(state);
    const { content, calls, finish, model, figures = {} } = this.message;
    const running = state.running?.message === this.message ? state.running : undefined;
    const growing = this.#growing = running !== undefined && !calls;
    this.root.ariaBusy = String(growing);
    this.#resume.hidden = !state.isLast || calls !== undefined;

    this.#waiting.hidden = !running?.activity;
    setText(this.#waiting, running?.activity ?? "");
    this.#showReasoning();
    this.#content.show(content, growing);
    for (const [index, call] of (calls ?? []).entries()) {
      if (!this.#callViews[index]) this.#calls.append((this.#callViews[index] = new CallView(call)).root);
      this.#callViews[index].update(call, running);
    }

    setText(this.#ending, running ? "" : ENDINGS.get(finish) ?? "");
    const parts = [shortName(model ?? ""), ...describeFigures(figures)].filter(Boolean);
    setText(this.#figures, parts.join(" · "));
  }

  #showReasoning() {
    const { content, reasoning = "", figures } = this.message;
    const thinking = this.#growing && !content && Boolean(this.#waiting.hidden);
    const seconds = Math.round(figures?.reasoningSeconds ?? 0);
    this.#fold.hidden = !reasoning.trim();
    this.#summary.classList.toggle("waiting", thinking);
    setText(this.#summary, (thinking ? "Thinking" : "Thought") + (seconds ? ` for ${seconds} s` : ""));
    if (this.#fold.open) this.#reasoning.show(reasoning, thinking);
  }
}
