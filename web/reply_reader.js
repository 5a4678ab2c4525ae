// From a chat completion's chunks to a reply.

import { newId } from "./conversation.js";
import { readFigures } from "./figures.js";

/** @import { Call } from "./conversation.js" */
/** @import { Running } from "./replies.js" */

export const WAITING = "Waiting for the model…";

/**
 * Adds to the running message, and gives back why it ended. Calls are added only once they are whole.
 * @param {AsyncIterable<any>} chunks
 * @param {Running} running
 * @param {() => void} onProgress
 * @returns {Promise<string>}
 */
export async function readReply(chunks, running, onProgress) {
  const { message } = running;
  const figures = message.figures ??= {};
  /** @type {Map<number, Call>} */
  const calls = new Map();
  let finish, reasoningStart;
  for await (const chunk of chunks) {
    const choice = chunk.choices?.find((/** @type {{index?: number}} */ choice) => !choice.index);
    const reasoning = choice?.delta?.reasoning_content;
    if (reasoning) {
      message.reasoning = (message.reasoning ?? "") + reasoning;
      reasoningStart ??= performance.now() - 1000 * (figures.reasoningSeconds ?? 0);
      figures.reasoningSeconds = Math.round(performance.now() - reasoningStart) / 1000;
    }
    message.content += choice?.delta?.content ?? "";
    message.model = chunk.model || message.model;
    finish ??= choice?.finish_reason;
    readFigures(figures, chunk);

    const progress = chunk.prompt_progress;
    if (progress?.processed < progress?.total) {
      running.activity = `Reading the prompt: ${Math.floor(100 * progress.processed / progress.total)}%`;
    } else if (reasoning || choice?.delta?.content) running.activity = "";
    else if (progress) running.activity = WAITING;

    for (const { index, id, function: piece } of choice?.delta?.tool_calls ?? []) {
      const call = calls.get(index) ?? { id: id || newId(), name: "", arguments: "" };
      calls.set(index, call);
      call.name += piece?.name ?? "";
      call.arguments += piece?.arguments ?? "";
      running.activity = `Writing a call to ${call.name}…`;
    }
    onProgress();
  }
  running.activity = "";
  if (!finish) throw new Error("The connection closed before the reply was complete.");
  if (calls.size > 0 && finish === "length") throw new Error("The reply reached the token limit within a tool call.");
  if (calls.size > 0) message.calls = [...calls.values()];
  return finish;
}
