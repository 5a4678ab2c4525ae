import { element, setText } from "./dom.js";

/** @import { Call } from "./conversation.js" */
/** @import { Running } from "./replies.js" */

const STATES = { undecided: "Not run", started: "Interrupted", done: "Done", failed: "Failed", denied: "Denied" };
const LIVE_STATES = { ...STATES, undecided: "Waiting", started: "Running…" };

/**
 * Escapes the characters that are invisible or that reorder their neighbours, so that the user sees what is allowed.
 * @param {string} text
 */
function reveal(text) {
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cf}\p{Default_Ignorable_Code_Point}]/gu, (found) => found.split("").map(escape).join(""));
}

/** A tool call, with the question whether to run it, and then its result. All of it is shown as plain text. */
export class CallView {
  root;
  #fold;
  #state = element("span", { class: "state" });
  #result = element("pre", { class: "result", tabindex: "0", dir: "auto", "aria-label": "Result" });
  #question;
  /** @type {Running["question"]} */
  #asking;

  /** @param {Call} call */
  constructor({ name, server = "", arguments: given }) {
    const title = [element("code", {}, reveal(name)), element("span", { class: "server" }, server), this.#state];
    const summary = element("summary", {}, ...title);
    this.#fold = element("details", {}, summary, element("pre", { dir: "ltr" }, reveal(given)), this.#result);
    this.#question = element(
      "div",
      { class: "row", hidden: "" },
      element("p", {}, `Send this to ${server}?`),
      this.#choice("Deny", "outlined", false),
      this.#choice("Allow", "primary", true),
    );
    this.root = element("section", { class: "call", "aria-label": `Call to ${name}` }, this.#fold, this.#question);
  }

  /**
   * @param {Call} call
   * @param {Running} [running] The reply in progress, if this call is one of its own.
   */
  update(call, running) {
    const asking = running?.question?.call === call ? running.question : undefined;
    if (asking !== this.#asking) this.#fold.open = asking !== undefined;
    this.#asking = asking;
    this.#question.hidden = !asking;
    setText(this.#state, asking ? "" : (running ? LIVE_STATES : STATES)[call.state ?? "undecided"]);
    this.root.dataset.state = asking ? "asking" : call.state ?? "";
    this.#result.hidden = !call.result;
    setText(this.#result, call.result ?? "");
  }

  /**
   * @param {string} label
   * @param {string} style
   * @param {boolean} allowed
   */
  #choice(label, style, allowed) {
    const button = element("button", { type: "button", class: style }, label);
    button.addEventListener("click", ({ detail }) => {
      if (detail > 1) return; // the second half of a double click could land on the next call
      this.#fold.querySelector("summary")?.focus({ preventScroll: true });
      this.#asking?.answer(allowed);
    });
    return button;
  }
}
