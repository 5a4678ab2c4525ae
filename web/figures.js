// Speeds, counts and sizes: from the server's fields, and into words.

/** @import { Figures } from "./conversation.js" */

const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/**
 * @param {Figures} figures
 * @param {any} chunk
 */
export function readFigures(figures, { timings, usage }) {
  const found = {
    promptTokens: usage?.prompt_tokens ?? timings?.prompt_n + (timings?.cache_n ?? 0),
    cachedTokens: usage?.prompt_tokens_details?.cached_tokens ?? timings?.cache_n,
    promptRate: timings?.prompt_per_second,
    replyTokens: usage?.completion_tokens ?? timings?.predicted_n,
    replyRate: timings?.predicted_per_second,
  };
  Object.assign(figures, Object.fromEntries(Object.entries(found).filter(([, value]) => Number.isFinite(value))));
}

/** @param {number} value */
function number(value) {
  return NUMBER_FORMAT.format(value < 100 ? value : Math.round(value));
}

/** @param {number} bytes */
export function describeBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * Such as "Prompt: 530 tokens (480 cached) at 209/s" and "Reply: 96 tokens at 41.5/s".
 * @param {Figures} figures
 */
export function describeFigures({ promptTokens, cachedTokens, promptRate, replyTokens, replyRate }) {
  const tokens = (/** @type {number} */ count) => count === 1 ? "1 token" : `${number(count)} tokens`;
  const at = (/** @type {number | undefined} */ rate) => rate ? ` at ${number(rate)}/s` : "";
  const parts = [];
  if (promptTokens) {
    const cached = cachedTokens ? ` (${number(cachedTokens)} cached)` : "";
    parts.push(`Prompt: ${tokens(promptTokens)}${cached}${at(promptRate)}`);
  }
  // The first token comes with the prompt, so alone it has no rate.
  if (replyTokens) parts.push(`Reply: ${tokens(replyTokens)}${replyTokens > 1 ? at(replyRate) : ""}`);
  return parts;
}

/**
 * @param {Figures | undefined} figures Of the last reply.
 * @param {number} contextLength
 */
export function describeContext(figures, contextLength) {
  if (!contextLength) return "";
  const used = (figures?.promptTokens ?? 0) + (figures?.replyTokens ?? 0);
  return `Context: ${used ? `${number(used)} of ` : ""}${number(contextLength)} tokens`;
}
