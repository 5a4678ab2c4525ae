import { copyButton } from "./clipboard.js";
import { element } from "./dom.js";
import { patchChildren } from "./patch.js";

/** While a block grows, text is highlighted for the last time once this many characters of it have gathered. */
const PIECE_LENGTH = 2000;
/** A longer block stays plain: some of Prism's patterns take quadratic time. */
const LONGEST_HIGHLIGHTED = 200_000;

const ALIASES = new Map(Object.entries({
  "c#": "csharp",
  "c++": "cpp",
  asm: "nasm",
  bat: "batch",
  console: "shell-session",
  cuda: "cpp",
  golang: "go",
  h: "c",
  jsonc: "json",
  make: "makefile",
  patch: "diff",
  ps1: "powershell",
  python3: "python",
  rs: "rust",
  vue: "markup",
  zsh: "bash",
}));

/** A block of code with its language and a copy button. It draws itself only when asked, or when put in the page. */
export class CodeBlock extends HTMLElement {
  language = "";
  text = "";
  /** Whether more text may follow. */
  growing = false;

  #code = element("code");
  #drawn = { text: "", growing: true };
  #settled = { text: "", nodes: 0 };

  connectedCallback() {
    if (this.firstChild) return;
    // The style sheet shows the language, so that it is no part of a selection.
    const bar = element("div", { "data-language": this.language }, copyButton("Copy code", () => this.text));
    this.append(bar, element("pre", { dir: "ltr" }, this.#code));
    this.draw();
  }

  draw() {
    const { text, growing } = this;
    if (text === this.#drawn.text && (growing || !this.#drawn.growing)) return;
    this.#drawn = { text, growing };

    // A piece may start inside a string or a comment, so a finished block is highlighted again as a whole.
    if (!growing || !text.startsWith(this.#settled.text)) this.#settled = { text: "", nodes: 0 };
    const end = text.lastIndexOf("\n") + 1;
    if (growing && end - this.#settled.text.length > PIECE_LENGTH) {
      this.#drawUpTo(end);
      this.#settled = { text: text.slice(0, end), nodes: this.#code.childNodes.length };
    }
    this.#drawUpTo(text.length);
  }

  /** @param {number} end */
  #drawUpTo(end) {
    const piece = this.text.slice(this.#settled.text.length, end);
    const name = this.language.toLowerCase();
    const grammar = Prism.languages[ALIASES.get(name) ?? name];
    const known = grammar && typeof grammar === "object" && piece.length <= LONGEST_HIGHLIGHTED;
    const tokens = known ? Prism.tokenize(piece, grammar) : [piece];
    // One element for each piece lets the browser skip the settled ones when it lays the block out.
    patchChildren(this.#code, [toNode({ type: "piece", content: tokens })], this.#settled.nodes);
  }
}

customElements.define("code-block", CodeBlock);

/**
 * Prism's own HTML would turn no-break spaces into spaces.
 * @param {PrismToken} token
 * @returns {ChildNode}
 */
function toNode(token) {
  if (typeof token === "string") return new Text(token);
  const span = element("span", { "data-token": [token.type, token.alias ?? []].flat().join(" ") });
  for (const part of [token.content].flat()) span.append(toNode(part));
  return span;
}
