// A conversation's messages, in the form that chat completions take.

import { toPart } from "./attachment.js";

/** @import { Call, Message } from "./conversation.js" */

/**
 * @param {Message[]} path
 * @param {string} system
 */
export async function requestMessages(path, system) {
  const messages = (await Promise.all(path.map(turnsOf))).flat();
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

/**
 * A message, and then the results of its calls.
 * @param {Message} message
 */
async function turnsOf({ role, content, attachments = [], reasoning, calls }) {
  const text = content ? [{ type: "text", text: content }] : [];
  const turn = {
    role,
    content: attachments.length > 0 ? [...await Promise.all(attachments.map(toPart)), ...text] : content,
    reasoning_content: reasoning || undefined,
    tool_calls: calls?.map((call) => ({
      id: call.id,
      type: "function",
      function: { name: call.name, arguments: call.arguments },
    })),
  };
  return [turn, ...(calls ?? []).map((call) => ({ role: "tool", tool_call_id: call.id, content: resultOf(call) }))];
}

/** @param {Call} call */
function resultOf({ state, result = "" }) {
  if (state === "done") return result;
  if (state === "failed") return `Error: ${result}`;
  if (state === "denied") return "The user did not allow this call.";
  return state === "started" ? "The call was interrupted. It may have taken effect." : "The call was not run.";
}
