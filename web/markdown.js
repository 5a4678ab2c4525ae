// Markdown to elements. HTML in the text stays text, and DOMPurify then checks what marked has written.

import { CodeBlock } from "./code_block.js";
import { element } from "./dom.js";
import { drawFormula, formulaExtensions } from "./formula.js";

const ALLOWED = {
  ALLOWED_TAGS: "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul var"
    .split(" "),
  ALLOWED_ATTR: ["align", "href", "start", "title"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

/** marked turns leading tabs into spaces, which breaks a Makefile. This noncharacter carries them through. */
const HIDDEN_TAB = "\ufdd0";
const FENCE_START = /^([\s>]*(?:(?:[-*+]|\d+[.)])\s+)?)(`{3,}(?=[^`]*$)|~{3,})/;
const LIST_ITEM = /^(?:[-*+]|\d+[.)]) /;

/**
 * The blocks of code that the running call of marked has met, in order.
 * @type {CodeBlock[]}
 */
const codeBlocks = [];

/** @param {string} text */
function escape(text) {
  return text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
}

globalThis.marked?.use({
  breaks: true,
  headerIds: false,
  mangle: false,
  tokenizer: {
    html() {},
    tag() {},
    // marked takes an unclosed block of code for a paragraph unless its last line is complete. False means "as usual".
    fences(/** @type {string} */ text) {
      return /^ {0,3}(?:```|~~~)/.test(text) && !text.endsWith("\n") &&
        marked?.Tokenizer.prototype.fences.call(this, `${text}\n`);
    },
  },
  extensions: formulaExtensions(escape),
  renderer: {
    checkbox: (/** @type {boolean} */ checked) => checked ? "☑ " : "☐ ",
    code(/** @type {string} */ text, info = "") {
      const language = info.split(/\s/)[0];
      codeBlocks.push(Object.assign(new CodeBlock(), { language, text: text.replaceAll(HIDDEN_TAB, "\t") }));
      return "<pre></pre>";
    },
    // Fetching an image would tell its host what the conversation says. marked has escaped `text`.
    image: (/** @type {string} */ address, /** @type {string} */ _title, /** @type {string} */ text) =>
      `<a href="${escape(address)}">${text || "Image"}</a>`,
    // A table's cell has no other way to break a line.
    tablecell(/** @type {string} */ content, /** @type {object} */ flags) {
      const broken = content.replace(/(<code>.*?<\/code>)|&lt;br ?\/?&gt;/g, (_, code) => code ?? "<br>");
      return marked?.Renderer.prototype.tablecell(broken, flags);
    },
  },
});

/**
 * Each line of `text`, and the indentation of the code fence that it is inside, if any.
 * @param {string} text
 */
function* scanLines(text) {
  /** @type {{indent: string, marker: string} | null} */
  let fence = null;
  for (const line of text.split("\n")) {
    yield { line, fenceIndent: fence?.indent };
    if (fence) {
      if (closesFence(line, fence.indent, fence.marker)) fence = null;
    } else {
      const start = FENCE_START.exec(line);
      fence = start && { indent: start[1].replace(/[^\s>]/g, " "), marker: start[2] };
    }
  }
}

/**
 * @param {string} line
 * @param {string} indent
 * @param {string} marker
 */
function closesFence(line, indent, marker) {
  const match = /^([\s>]*)(`{3,}|~{3,})\s*$/.exec(line);
  const width = (/** @type {string} */ space) => space.replaceAll("\t", "    ").length;
  return match !== null && match[2].startsWith(marker) && width(match[1]) < width(indent) + 4;
}

/**
 * The start of the last line of `text` that later text cannot join to the block before it, or that starts a list's
 * item. The two sides of it can be rendered apart.
 * @param {string} text
 */
export function lastBlockStart(text) {
  let [found, offset, afterBlank] = [0, 0, false];
  for (const { line, fenceIndent } of scanLines(text)) {
    const starts = afterBlank ? /^\S/.test(line) : LIST_ITEM.test(line) || line.startsWith("```");
    if (starts && fenceIndent === undefined) found = offset;
    afterBlank = line.trim() === "";
    offset += line.length + 1;
  }
  return found;
}

/** @param {string} text */
function hideTabs(text) {
  return Array.from(scanLines(text), ({ line, fenceIndent }) => {
    if (fenceIndent === undefined) return line;
    const kept = line.startsWith(fenceIndent) ? fenceIndent : "";
    return kept + line.slice(kept.length).replaceAll("\t", HIDDEN_TAB);
  }).join("\n");
}

/**
 * @param {string} text
 * @param {boolean} growing Whether more text may follow.
 * @returns {ChildNode[]}
 */
export function renderMarkdown(text, growing) {
  let html;
  try {
    html = globalThis.marked?.parse(text.includes("\t") ? hideTabs(text) : text);
  } catch {
    // Thousands of nested quotes overflow the stack. They are shown as they are.
  }
  const blocks = codeBlocks.splice(0);
  if (html === undefined) return [element("p", { class: "plain", dir: "auto" }, text)];

  // Without line ends between blocks, a text has the same characters whether it is rendered whole or in parts.
  html = html.replace(/(<\/?(?:blockquote|h\d|hr|li|ol|p|t[a-z]+|ul)\b[^>]*>)\n/g, "$1").replaceAll(HIDDEN_TAB, "\t");
  const fragment = document.adoptNode(DOMPurify.sanitize(html, ALLOWED));
  fragment.querySelectorAll("pre").forEach((place, index) => {
    place.replaceWith(Object.assign(blocks[index], { growing: growing && index === blocks.length - 1 }));
  });
  fragment.querySelectorAll("var").forEach(drawFormula);
  for (const link of fragment.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const block of fragment.children) block.setAttribute("dir", "auto");
  return [...fragment.childNodes];
}
