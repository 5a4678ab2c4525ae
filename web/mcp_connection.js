// JSON-RPC over MCP's Streamable HTTP. Revision 2026-07-28 has no state. The earlier ones start with a handshake, and
// may have a session.

import { relay } from "./relay.js";
import { readEvents, readWhole } from "./streams.js";

/** @import { Answer } from "./relay.js" */
/** @typedef {{url: string, token: () => string}} Endpoint */
/** @typedef {{headers?: Record<string, string>, argumentsText?: string}} Extras */

const STATELESS = "2026-07-28";
const WITH_HANDSHAKE = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const CLIENT = { name: "Taruca", version: "1" };
const METHOD_NOT_FOUND = -32601;
const NOTICE_MILLISECONDS = 30_000;

export class McpConnection {
  #endpoint;
  #version = STATELESS;
  #session = "";
  #lastId = 0;

  /** @param {Endpoint} endpoint */
  constructor(endpoint) {
    this.#endpoint = endpoint;
  }

  get isStateless() {
    return this.#version === STATELESS;
  }

  /** @param {AbortSignal} signal */
  async open(signal) {
    // An older server may refuse in any way, even by not allowing the newer headers under CORS.
    const found = await this.request("server/discover", {}, signal).catch(() => undefined);
    if (found?.supportedVersions?.includes?.(STATELESS)) return;
    this.#version = this.#session = "";
    const hello = { protocolVersion: WITH_HANDSHAKE[0], capabilities: {}, clientInfo: CLIENT };
    const { protocolVersion } = await this.request("initialize", hello, signal);
    if (!WITH_HANDSHAKE.includes(protocolVersion)) {
      throw new Error(`It speaks MCP ${protocolVersion}, unlike this page.`);
    }
    this.#version = protocolVersion;
    await this.#send(JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" }), signal);
  }

  close() {
    if (this.#session) this.#tell();
  }

  /**
   * Whether the server turned a request away unread, having forgotten the session.
   * @param {unknown} error
   */
  hasExpired(error) {
    return this.#session !== "" && error instanceof Error && error.cause === 404;
  }

  /**
   * @param {string} method
   * @param {Record<string, unknown>} params
   * @param {AbortSignal} signal
   * @param {Extras} [extras] The arguments go as they were written, since parsing them would round large numbers.
   * @returns {Promise<any>} The result.
   */
  async request(method, params, signal, { headers, argumentsText } = {}) {
    const id = ++this.#lastId;
    const _meta = !this.isStateless ? undefined : {
      "io.modelcontextprotocol/protocolVersion": STATELESS,
      "io.modelcontextprotocol/clientInfo": CLIENT,
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    let body = JSON.stringify({ jsonrpc: "2.0", id, method, params: { ...params, _meta } });
    if (argumentsText) body = `${body.slice(0, -2)},"arguments":${argumentsText}}}`;
    try {
      const answer = await this.#send(body, signal, this.isStateless ? { "Mcp-Method": method, ...headers } : {});
      if (method === "initialize") this.#session = answer.headers.get("Mcp-Session-Id") ?? "";
      for await (const message of messagesIn(answer)) {
        if (message?.method) this.#answerServer(message);
        else if (message?.error) throw new Error(String(message.error.message));
        else if (message?.id === id && message.result) return message.result;
      }
      throw new Error("Its answer holds no result.");
    } catch (error) {
      // With no state, closing the connection has already said so.
      if (signal.aborted && WITH_HANDSHAKE.includes(this.#version)) {
        this.#tell({ method: "notifications/cancelled", params: { requestId: id } });
      }
      throw error;
    }
  }

  /**
   * The page declares no capabilities, so a ping is all that it can answer.
   * @param {{id?: unknown, method: unknown}} message
   */
  #answerServer({ id, method }) {
    if (id === undefined || this.isStateless) return;
    const refusal = { error: { code: METHOD_NOT_FOUND, message: "Method not found" } };
    this.#tell({ id, ...method === "ping" ? { result: {} } : refusal });
  }

  /**
   * Waits for no answer.
   * @param {object} [message] With none, it ends the session.
   */
  #tell(message) {
    const body = message && JSON.stringify({ jsonrpc: "2.0", ...message });
    this.#send(body, AbortSignal.timeout(NOTICE_MILLISECONDS)).catch(() => {});
  }

  /**
   * @param {string | undefined} body
   * @param {AbortSignal} signal
   * @param {Record<string, string>} [more]
   */
  async #send(body, signal, more) {
    const token = this.#endpoint.token();
    const headers = {
      "Accept": "application/json, text/event-stream",
      "Content-Type": "application/json",
      ...token && { "Authorization": `Bearer ${token}` },
      ...this.#version && { "MCP-Protocol-Version": this.#version },
      ...this.#session && { "Mcp-Session-Id": this.#session },
      ...more,
    };
    const answer = await relay({ url: this.#endpoint.url, method: body ? "POST" : "DELETE", headers, body }, signal);
    if (answer.status >= 200 && answer.status < 300) return answer;
    const given = await readWhole(answer.body).then((text) => JSON.parse(text).error.message).catch(() => "");
    const reason = answer.status !== 401 ? given : token ? "It refused the token" : "It needs a token";
    throw new Error(`${reason || "The request failed"} (HTTP ${answer.status})`, { cause: answer.status });
  }
}

/**
 * @param {Answer} answer
 * @returns {AsyncGenerator<any>}
 */
async function* messagesIn({ headers, body }) {
  const streams = /^text\/event-stream/i.test(headers.get("Content-Type") ?? "");
  for await (const text of streams ? readEvents(body) : [await readWhole(body)]) {
    let message;
    try {
      message = JSON.parse(text);
    } catch {
      throw new Error("Its answer is not JSON. Is that an MCP server's address?");
    }
    yield message;
  }
}
