// Requests to the server. Paths are relative, so that the page works behind a proxy that adds a prefix.

import { element } from "./dom.js";
import { ask } from "./notices.js";
import { readEvents, readLines } from "./streams.js";

/** @import { Settings } from "./settings.js" */

/** What a header can carry. */
export const KEY_PATTERN = "[ -~]*";

export class Api {
  #settings;
  /**
   * The open question for a key, which all requests share.
   * @type {Promise<boolean> | undefined}
   */
  #asking;

  /** @param {Settings} settings */
  constructor(settings) {
    this.#settings = settings;
  }

  /**
   * @param {string} path
   * @returns {Promise<any>}
   */
  async get(path) {
    return (await this.#request(path, {})).json();
  }

  /**
   * @param {string} path
   * @param {object} fields
   * @returns {Promise<any>}
   */
  async post(path, fields) {
    return (await this.#request(path, { method: "POST", body: JSON.stringify(fields) })).json();
  }

  /**
   * Has the server download a model, and gives the progress of each file.
   * @param {string} model
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<{digest?: string, completed?: number, total?: number}>}
   */
  async *pull(model, signal) {
    const response = await this.#request("api/pull", { method: "POST", body: JSON.stringify({ model }), signal });
    for await (const line of readLines(response.body)) {
      const news = JSON.parse(line);
      if (news.error) throw new Error(errorMessage(news));
      if (news.status === "success") return;
      yield news;
    }
    throw new Error("The connection closed before the download was complete.");
  }

  /**
   * The chunks of a streamed chat completion.
   * @param {object} fields
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<any>}
   */
  async *chat(fields, signal) {
    const body = JSON.stringify({
      timings_per_token: true,
      return_progress: true,
      ...fields,
      stream: true,
      stream_options: { include_usage: true },
    });
    const response = await this.#request("v1/chat/completions", { method: "POST", body, signal });
    for await (const data of readEvents(response.body)) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(errorMessage(chunk));
      yield chunk;
    }
  }

  /**
   * @param {string} path
   * @param {RequestInit} options
   * @returns {Promise<Response>}
   */
  async #request(path, options) {
    const key = this.#settings.get("key");
    const headers = new Headers(options.body ? { "Content-Type": "application/json" } : {});
    if (key) headers.set("Authorization", `Bearer ${key}`);
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;

    if (response.status === 401) {
      this.#asking ??= this.#askForKey(key !== "").finally(() => this.#asking = undefined);
      if (await this.#asking) return this.#request(path, options);
      throw new Error("The server needs an API key. Enter it in the settings.", { cause: 401 });
    }
    // A proxy's error is a web page, of which the status says enough.
    const message = await response.json().then(errorMessage, () => response.statusText);
    throw new Error(`${message || "The request failed"} (HTTP ${response.status})`, { cause: response.status });
  }

  /** @param {boolean} refused */
  async #askForKey(refused) {
    const input = element("input", { type: "password", required: "", autocomplete: "off", pattern: KEY_PATTERN });
    const keeping = this.#settings.get("keep_key")
      ? "This browser will remember it."
      : "It is kept for this tab. The settings can keep it for longer.";
    const given = await ask({
      title: refused ? "The server refused that key" : "This server needs a key",
      text: `Enter the key that the server was started with. ${keeping}`,
      field: { label: "API key", input },
      action: "Connect",
    });
    if (given) this.#settings.set({ key: input.value.trim() });
    return given;
  }
}

/** @param {any} body */
function errorMessage(body) {
  return String(body?.error?.message ?? body?.error ?? "");
}
