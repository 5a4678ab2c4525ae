// Text files, as editors and shells save them.

const MOST_BYTES = 4 << 20; // a million tokens or so

/**
 * Nothing for a binary file.
 * @param {Uint8Array} head The file's first bytes.
 */
export function guessEncoding(head) {
  if (head[0] === 0xff && head[1] === 0xfe) return "utf-16le";
  if (head[0] === 0xfe && head[1] === 0xff) return "utf-16be";
  if (!head.includes(0)) return "utf-8";
  // With no byte-order mark, UTF-16 is told by the zeros of its Latin letters.
  return ["utf-16le", "utf-16be"].find((encoding) => {
    const text = new TextDecoder(encoding).decode(head, { stream: true });
    const latin = text.match(/[\t\n\r -~]/g)?.length ?? 0;
    return 2 * latin > text.length && !/[^\P{Cc}\s]/u.test(text);
  });
}

/**
 * With no byte-order mark, and line feeds for line ends.
 * @param {Blob} file
 * @param {string} encoding
 */
export async function readText(file, encoding) {
  if (file.size > MOST_BYTES) throw new Error(`it is larger than ${MOST_BYTES >> 20} MiB, the limit for text`);
  const bytes = await file.arrayBuffer();
  let text;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    // The old code pages cannot be told apart, and a wrong guess would garble the text unseen.
    throw new Error("it is not text in UTF-8 or UTF-16. If it is in another encoding, save it as UTF-8");
  }
  if (text.includes("\0")) throw new Error("it holds binary data");
  if (!text) throw new Error("it is empty");
  return text.replace(/\r\n?/g, "\n");
}
