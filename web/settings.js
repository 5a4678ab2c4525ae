// The user's choices, kept in localStorage and shared by all tabs. Unless the user asks for that, the API key and the
// MCP servers' tokens are only in the tab's sessionStorage.

import { describe, showNotice } from "./notices.js";

const STORAGE_KEY = "taruca.settings";
const SECRETS = ["key", "mcp_tokens"];
const VERSION = 1;

/** Settings that are sent as numbers, under their own names. */
export const NUMBERS = ["temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed", "max_tokens"];

/**
 * Values are the texts of the dialog's fields, by name, and `model`, `sidebar`, `mcp_servers` and `mcp_tokens`.
 * Dispatches "change".
 */
export class Settings extends EventTarget {
  #values = read();

  constructor() {
    super();
    addEventListener("storage", (event) => {
      if (event.key !== STORAGE_KEY) return;
      this.#values = read();
      this.dispatchEvent(new Event("change"));
    });
    if (this.get("key") && !this.get("keep_key")) this.set({}); // takes it out of localStorage, should it be there
  }

  /**
   * Empty when it is not set.
   * @param {string} name
   */
  get(name) {
    const value = this.#values[name];
    return typeof value === "string" ? value : "";
  }

  /** @param {Record<string, string>} changes */
  set(changes) {
    Object.assign(this.#values, changes);
    try {
      const kept = Object.entries(this.#values).filter(([name]) => this.get("keep_key") || !SECRETS.includes(name));
      localStorage.setItem(STORAGE_KEY, JSON.stringify({ ...Object.fromEntries(kept), version: VERSION }));
      for (const name of SECRETS) sessionStorage.setItem(`taruca.${name}`, this.get(name));
    } catch (error) {
      showNotice("settings", `The settings last only while this tab is open: ${describe(error)}`);
    }
    this.dispatchEvent(new Event("change"));
  }

  /** What the settings add to a chat request. */
  requestFields() {
    const numbers = NUMBERS.filter((name) => this.get(name)).map((name) => [name, Number(this.get(name))]);
    return {
      ...Object.fromEntries(numbers),
      reasoning_effort: this.get("reasoning_effort") || undefined,
      ...parseExtraFields(this.get("extra")),
    };
  }
}

/**
 * @param {string} text
 * @returns {object}
 */
export function parseExtraFields(text) {
  const fields = JSON.parse(text.trim() || "{}");
  if (fields === null || typeof fields !== "object" || Array.isArray(fields)) throw new Error("Expected a JSON object");
  return fields;
}

/** @returns {Record<string, unknown>} */
function read() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "{}");
    const secrets = SECRETS.map((name) => [name, sessionStorage.getItem(`taruca.${name}`)]);
    return { ...Object.fromEntries(secrets), ...(stored.version === VERSION ? stored : {}) };
  } catch {
    return {}; // storage is blocked, or the entry is damaged
  }
}
