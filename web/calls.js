// Running a reply's tool calls, each only once the user has allowed it.

import { announce, describe } from "./notices.js";

/** @import { Call } from "./conversation.js" */
/** @import { Running } from "./replies.js" */
/** @import { Offer } from "./tools.js" */

const MOST_RESULT_CHARACTERS = 200_000;

/**
 * Returns whether the user was asked. If not, the model gets no further turn, or it could call in vain for ever.
 * @param {Running} running
 * @param {Offer} offer
 * @param {() => void} onChange
 */
export async function runCalls(running, offer, onChange) {
  const { message: { calls = [] }, controller: { signal } } = running;
  for (const call of calls) call.server = offer.get(call.name)?.client.host;
  let asked = false;
  for (const call of calls) {
    const offered = offer.get(call.name);
    const argumentsText = call.arguments.trim() || "{}";
    if (!offered) {
      Object.assign(call, { state: "failed", result: `There is no tool named ${call.name}.` });
    } else if (!isJsonObject(argumentsText)) {
      Object.assign(call, { state: "failed", result: "The arguments are not a JSON object." });
    } else {
      asked = true;
      call.state = await askAbout(call, running, onChange) ? "started" : "denied";
      if (call.state === "denied") continue;
      onChange();
      try {
        const { text, isError } = await offered.client.callTool(offered.tool, argumentsText, signal);
        Object.assign(call, { state: isError ? "failed" : "done", result: shorten(text) });
      } catch (error) {
        signal.throwIfAborted();
        Object.assign(call, { state: "failed", result: shorten(describe(error)) });
      }
    }
  }
  return asked;
}

/**
 * @param {Call} call
 * @param {Running} running
 * @param {() => void} onChange
 * @returns {Promise<boolean>}
 */
async function askAbout(call, running, onChange) {
  const { signal } = running.controller;
  signal.throwIfAborted();
  try {
    return await new Promise((answer, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      running.question = { call, answer };
      announce(`The model asks to call ${call.name}. Allow or deny it beneath the reply.`);
      onChange();
    });
  } finally {
    running.question = undefined;
  }
}

/** @param {string} text */
function shorten(text) {
  const excess = text.length - MOST_RESULT_CHARACTERS;
  const note = excess > 0 ? `\n\n[The last ${excess} characters are left out.]` : "";
  return text.slice(0, MOST_RESULT_CHARACTERS).toWellFormed() + note;
}

/** @param {string} text */
function isJsonObject(text) {
  try {
    JSON.parse(text);
    return text.startsWith("{");
  } catch {
    return false;
  }
}
