import { McpClient } from "./mcp_client.js";
import { describe, hideNotice, showNotice } from "./notices.js";

/** @import { Tool } from "./mcp_client.js" */
/** @import { Settings } from "./settings.js" */

/**
 * @typedef {object} Server
 * @property {string} url
 * @property {boolean} enabled
 * @property {McpClient} client
 * @property {{tools: Tool[], unusable: string[], problem?: string}} [found] At the last asking.
 *
 * @typedef {Map<string, {client: McpClient, tool: Tool}>} Offer By the names that the model is given.
 */

const LIST_SECONDS = 30;

/**
 * A chat request's `tools`.
 * @param {Offer} offer
 */
export function toFunctions(offer) {
  if (offer.size === 0) return;
  return Array.from(offer, ([name, { tool }]) => ({
    type: "function",
    function: { name, description: tool.description, parameters: tool.inputSchema },
  }));
}

/** The MCP servers that the user has added. Dispatches "change". */
export class Tools extends EventTarget {
  /** @type {Server[]} */
  servers = [];
  #settings;

  /** @param {Settings} settings */
  constructor(settings) {
    super();
    this.#settings = settings;
    settings.addEventListener("change", () => this.#read());
    this.#read();
  }

  /**
   * Adds a server, or gives one a new token.
   * @param {string} url
   * @param {string} token
   */
  add(url, token) {
    this.#change(url, true, token);
  }

  /**
   * @param {Server} server
   * @param {boolean} enabled
   */
  enable({ url }, enabled) {
    this.#change(url, enabled, this.#token(url));
  }

  /** @param {Server} server */
  remove({ url, client }) {
    client.close(); // while it still has its token
    this.#change(url, undefined, "");
  }

  /**
   * Asks a server for its tools. A failure is kept as its problem.
   * @param {Server} server
   * @param {AbortSignal} [stop]
   */
  async check(server, stop) {
    const timeout = AbortSignal.timeout(1000 * LIST_SECONDS);
    try {
      server.found = await server.client.listTools(AbortSignal.any(stop ? [stop, timeout] : [timeout]));
    } catch (error) {
      if (stop?.aborted) return;
      const problem = timeout.aborted ? `It did not answer within ${LIST_SECONDS} seconds.` : describe(error);
      server.found = { tools: [], unusable: [], problem };
    }
    this.dispatchEvent(new Event("change"));
  }

  /**
   * The tools as they are now. A banner names the servers that failed.
   * @param {AbortSignal} signal
   */
  async offer(signal) {
    const servers = this.servers.filter(({ enabled }) => enabled);
    await Promise.all(servers.map((server) => this.check(server, signal)));
    /** @type {Offer} */
    const offer = new Map();
    const problems = [];
    for (const { client, found } of servers) {
      if (found?.problem) problems.push(`The tools of ${client.host} are not offered. ${found.problem}`);
      for (const tool of found?.tools ?? []) {
        const plain = tool.name.replace(/[^\w-]/g, "_");
        let name = plain;
        for (let number = 2; offer.has(name); ++number) name = `${plain}_${number}`;
        offer.set(name, { client, tool });
      }
    }
    if (problems.length > 0) showNotice("tools", problems.join(" "));
    else hideNotice("tools");
    return offer;
  }

  /**
   * @param {string} url
   * @param {boolean | undefined} enabled Undefined removes it.
   * @param {string} token
   */
  #change(url, enabled, token) {
    this.#settings.set({
      mcp_servers: JSON.stringify({ ...this.#table("mcp_servers"), [url]: enabled }),
      mcp_tokens: JSON.stringify({ ...this.#table("mcp_tokens"), [url]: token || undefined }),
    });
  }

  /** @param {string} url */
  #token(url) {
    return String(this.#table("mcp_tokens")[url] ?? "");
  }

  /**
   * @param {string} name A setting that holds a JSON object, by the servers' addresses.
   * @returns {Record<string, unknown>}
   */
  #table(name) {
    return JSON.parse(this.#settings.get(name) || "{}");
  }

  #read() {
    const earlier = new Map(this.servers.map((server) => [server.url, server]));
    this.servers = Object.entries(this.#table("mcp_servers")).map(([url, enabled]) => {
      const server = earlier.get(url) ?? { url, client: new McpClient({ url, token: () => this.#token(url) }) };
      return Object.assign(server, { enabled: enabled === true });
    });
    for (const server of earlier.values()) if (!server.enabled || !this.servers.includes(server)) server.client.close();
    this.dispatchEvent(new Event("change"));
  }
}
