import { CodeBlock } from "./code_block.js";
import { element } from "./dom.js";
import { lastBlockStart, renderMarkdown } from "./markdown.js";
import { keepingSelection, patchChildren } from "./patch.js";

/** The unsettled end of a growing text is cut back to its last block when it has this many characters. */
const TAIL_LENGTH = 2000;

/** Shows Markdown that may still be arriving. A new token costs the same however much came before it. */
export class MarkdownView {
  root = element("div", { class: "markdown" });
  #shown = { text: "", growing: false };
  #settled = { length: 0, nodes: 0 };

  /**
   * @param {string} text
   * @param {boolean} growing Whether more text may follow.
   */
  show(text, growing) {
    if (text === this.#shown.text && growing === this.#shown.growing) return;
    // A finished text is rendered whole, which joins lists that were cut and resolves links by reference.
    if (!growing || !text.startsWith(this.#shown.text)) this.#settled = { length: 0, nodes: 0 };
    this.#shown = { text, growing };

    keepingSelection(this.root, () => {
      const tail = text.slice(this.#settled.length);
      const cut = growing && tail.length > TAIL_LENGTH ? lastBlockStart(tail) : 0;
      if (cut > 0) {
        const settling = renderMarkdown(tail.slice(0, cut), false);
        const wanted = [...settling, ...renderMarkdown(tail.slice(cut), true)];
        patchChildren(this.root, wanted, this.#settled.nodes, patchCodeBlock);
        this.#settled = { length: this.#settled.length + cut, nodes: this.#settled.nodes + settling.length };
      } else {
        patchChildren(this.root, renderMarkdown(tail, growing), this.#settled.nodes, patchCodeBlock);
      }
    });
  }
}

/**
 * @param {ChildNode} present
 * @param {ChildNode} wanted
 */
function patchCodeBlock(present, wanted) {
  if (!(present instanceof CodeBlock && wanted instanceof CodeBlock)) return false;
  if (present.language !== wanted.language) present.replaceWith(wanted);
  else Object.assign(present, { text: wanted.text, growing: wanted.growing }).draw();
  return true;
}
