// A response's body as lines, as server-sent events, or whole.

/**
 * It ends quietly if the connection breaks: the caller sees what is missing.
 * @param {ReadableStream<BufferSource> | null} body
 */
export async function* readLines(body) {
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () =>
    reader.read().catch((error) => {
      if (!(error instanceof TypeError)) throw error;
    });
  let unfinished = "";
  try {
    for (let text; (text = (await read())?.value) !== undefined;) {
      const lines = text.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) yield line.replace(/\r$/, "");
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * The data of each event that has some.
 * @param {ReadableStream<BufferSource> | null} body
 */
export async function* readEvents(body) {
  /** @type {string[]} */
  const data = [];
  for await (const line of readLines(body)) {
    if (line.startsWith("data:")) data.push(line.replace(/^data: ?/, ""));
    const event = line === "" && data.splice(0).join("\n");
    if (event) yield event;
  }
}

/**
 * Unlike a Response's `text`, it passes on the stream's own error.
 * @param {ReadableStream<BufferSource>} body
 */
export async function readWhole(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let whole = "";
  for (let text; (text = (await reader.read()).value) !== undefined;) whole += text;
  return whole;
}
