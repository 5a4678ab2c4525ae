// TeX in Markdown: finding it, and drawing it as MathML, which needs no font or style sheet of the page's.

/** As in Pandoc, "$5 and $6" is no formula. Nor is "$HOME/$USER", or the escaped brackets of "\[1\]". */
const INLINE = /^(?:\\\([^]+?\\\)|\\\[\s[^]+?\\\]|\$\$[^`]+?\$\$|\$(?=\S)[^$`\n]+?(?<=\S)\$(?!\w))/;
/** A formula on lines of its own may have lines that look like a list's or a heading's. */
const BLOCK = /^ {0,3}(?:\$\$(?:(?!\n\n)[^$`])+\$\$|\\\[(?:(?!\n\n|\\\])[^`])+\\\]) *(?=\n|$)/;

/**
 * Extensions for marked, which leave each formula's source in a <var>.
 * @param {(text: string) => string} escape
 */
export function formulaExtensions(escape) {
  const extension = (/** @type {RegExp} */ pattern, /** @type {string} */ level) => ({
    name: `${level}Formula`,
    level,
    tokenizer(/** @type {string} */ text) {
      const raw = pattern.exec(text)?.[0];
      return raw && { type: `${level}Formula`, raw };
    },
    renderer: (/** @type {{raw: string}} */ token) => `<var>${escape(token.raw.trim())}</var>`,
  });
  const start = (/** @type {string} */ text) => text.match(/\$/)?.index;
  return [extension(BLOCK, "block"), { ...extension(INLINE, "inline"), start }];
}

/** @param {HTMLElement} place Holds a formula's source, with its delimiters. */
export function drawFormula(place) {
  const source = place.textContent;
  const delimiter = /^\$(?!\$)/.test(source) ? 1 : 2;
  const options = { output: "mathml", displayMode: /^(?:\$\$|\\\[)/.test(source), strict: false, maxSize: 20 };
  try {
    katex.render(source.slice(delimiter, -delimiter), place, options);
  } catch {
    place.textContent = source;
  }
  // Firefox draws the box of \boxed and Chromium does not, so the style sheet does it for both.
  for (const box of place.querySelectorAll("[notation=box]")) box.setAttribute("notation", "styled-box");
}
