import { attachmentView } from "./attachment_view.js";
import { copyButton } from "./clipboard.js";
import { element, iconButton, setText } from "./dom.js";
import { describeFigures } from "./figures.js";
import { MarkdownView } from "./markdown_view.js";
import { shortName } from "./models.js";
import { fitHeight, setUpTextField } from "./text_field.js";

/** @import { Attachment } from "./attachment.js" */
/** @import { Message } from "./conversation.js" */
/** @import { Running } from "./replies.js" */

/**
 * @typedef {object} Actions
 * @property {(message: Message, text: string, attachments: Attachment[]) => void} edit
 * @property {(message: Message) => void} regenerate
 * @property {(message: Message, step: number) => void} switchVersion
 *
 * @typedef {object} State
 * @property {Message[]} versions The message and its siblings.
 * @property {Running} [running] The conversation's reply in progress.
 */

const ENDINGS = new Map([
  [undefined, "Unfinished"],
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

  /**
   * @param {Message} message
   * @param {Actions} actions
   * @param {HTMLButtonElement} change The button that makes another version.
   */
  constructor(message, actions, change) {
    this.message = message;
    const label = message.role === "user" ? "You" : "Assistant";
    this.root = element("article", { class: message.role, "aria-label": label });
    const previous = iconButton("left", "Previous version", () => actions.switchVersion(message, -1));
    const next = iconButton("right", "Next version", () => actions.switchVersion(message, 1));
    this.#switcher = element("span", { class: "versions" }, previous, element("span"), next);
    this.#changing = [previous, next, change];
    this.footer.append(this.#switcher, copyButton("Copy message", () => message.content), change);
  }

  /** @param {State} state */
  update({ versions, running }) {
    this.#switcher.hidden = versions.length < 2;
    setText(this.#switcher.children[1], `${versions.indexOf(this.message) + 1} / ${versions.length}`);
    for (const button of this.#changing) button.disabled = running !== undefined;
  }

  /** @param {number} step */
  focusSwitcher(step) {
    this.#changing[step < 0 ? 0 : 1].focus({ preventScroll: true });
  }
}

export class UserView extends MessageView {
  #parts;
  #actions;

  /**
   * @param {Message} message
   * @param {Actions} actions
   */
  constructor(message, actions) {
    super(message, actions, iconButton("edit", "Edit", () => this.startEditing()));
    this.#actions = actions;
    const { content, attachments = [] } = message;
    this.#parts = [
      element("ul", { class: "attachments" }, ...attachments.map((attachment) => attachmentView(attachment))),
      ...content ? [element("div", { class: "plain bubble", dir: "auto" }, content)] : [],
      this.footer,
    ];
    this.root.append(...this.#parts);
  }

  startEditing() {
    const focused = document.activeElement;
    const field = element("textarea", { "aria-label": "Edited message", dir: "auto", rows: "1" }, this.message.content);
    const cancel = element("button", { type: "button", class: "outlined" }, "Cancel");
    const buttons = element("div", { class: "row" }, cancel, element("button", { class: "primary" }, "Send"));
    const kept = new Set(this.message.attachments);
    const items = [...kept].map((attachment) => attachmentView(attachment, () => kept.delete(attachment)));
    const form = element(
      "form",
      { class: "editor" },
      element("ul", { class: "attachments" }, ...items),
      field,
      buttons,
    );
    const close = () => {
      this.root.replaceChildren(...this.#parts);
      if (focused instanceof HTMLElement) focused.focus();
    };
    cancel.addEventListener("click", close);
    form.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && close());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if ((!field.value.trim() && kept.size === 0) || this.footer.querySelector(":disabled")) return;
      close();
      this.#actions.edit(this.message, field.value, [...kept]);
    });

    this.root.replaceChildren(form);
    setUpTextField(field);
    fitHeight(field);
    field.focus();
    field.selectionStart = field.value.length;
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
  #growing = false;

  /**
   * @param {Message} message
   * @param {Actions} actions
   */
  constructor(message, actions) {
    super(message, actions, iconButton("repeat", "Regenerate", () => actions.regenerate(message)));
    this.footer.append(this.#ending, this.#figures);
    this.root.append(this.#fold, this.#waiting, this.#content.root, this.footer);
    this.#fold.addEventListener("toggle", () => this.#showReasoning());
  }

  /**
   * @override
   * @param {State} state
   */
  update(state) {
    super.update(state);
    const { content, reasoning, finish, model, figures = {} } = this.message;
    const growing = this.#growing = state.running?.message === this.message;
    this.root.ariaBusy = String(growing);

    this.#waiting.hidden = !growing || Boolean(content || reasoning);
    const share = state.running?.promptShare ?? 1;
    setText(this.#waiting, share < 1 ? `Reading the prompt: ${Math.floor(share * 100)}%` : "Waiting for the model…");
    this.#showReasoning();
    this.#content.show(content, growing);

    setText(this.#ending, growing ? "" : ENDINGS.get(finish) ?? "");
    const parts = [shortName(model ?? ""), ...describeFigures(figures)].filter(Boolean);
    setText(this.#figures, parts.join(" · "));
  }

  #showReasoning() {
    const { content, reasoning = "", figures } = this.message;
    const thinking = this.#growing && !content;
    const seconds = Math.round(figures?.reasoningSeconds ?? 0);
    this.#fold.hidden = !reasoning.trim();
    this.#summary.classList.toggle("waiting", thinking);
    setText(this.#summary, (thinking ? "Thinking" : "Thought") + (seconds ? ` for ${seconds} s` : ""));
    if (this.#fold.open) this.#reasoning.show(reasoning, thinking);
  }
}
