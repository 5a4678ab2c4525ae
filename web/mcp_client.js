import { McpConnection } from "./mcp_connection.js";
import { callHeaders, hasSoundMarks } from "./mcp_headers.js";

/** @import { Endpoint } from "./mcp_connection.js" */
/** @typedef {{name: string, description: string, inputSchema: object}} Tool */

const MOST_TOOLS = 1000;

/** The tools of one MCP server. */
export class McpClient {
  /** What is shown and saved of its address, since the rest may hold a secret. */
  host;
  #endpoint;
  /** @type {McpConnection | undefined} */
  #connection;

  /** @param {Endpoint} endpoint */
  constructor(endpoint) {
    this.#endpoint = endpoint;
    this.host = new URL(endpoint.url).host;
  }

  close() {
    this.#connection?.close();
    this.#connection = undefined;
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<{tools: Tool[], unusable: string[]}>}
   */
  listTools(signal) {
    // A server that has restarted may refuse the old connection in any way, and a list can be asked for twice.
    return this.#connected(signal, () => true, async (connection) => {
      const all = [];
      let cursor;
      do {
        const page = await connection.request("tools/list", { cursor }, signal);
        if (!Array.isArray(page.tools)) throw new Error("Its answer holds no list of tools.");
        if (all.length + page.tools.length > MOST_TOOLS) throw new Error(`It has more than ${MOST_TOOLS} tools.`);
        all.push(...page.tools);
        cursor = page.nextCursor;
      } while (cursor);
      const isUsable = (/** @type {any} */ tool) =>
        tool?.name && typeof tool.name === "string" && tool.inputSchema?.type === "object" &&
        (!connection.isStateless || hasSoundMarks(tool.inputSchema));
      return {
        tools: all.filter(isUsable).map((tool) => ({ ...tool, description: String(tool.description ?? "") })),
        unusable: all.filter((tool) => !isUsable(tool)).map((tool) => String(tool?.name)),
      };
    });
  }

  /**
   * @param {Tool} tool
   * @param {string} argumentsText A JSON object.
   * @param {AbortSignal} signal
   */
  callTool(tool, argumentsText, signal) {
    return this.#connected(signal, (connection, error) => connection.hasExpired(error), async (connection) => {
      const headers = connection.isStateless ? callHeaders(tool, JSON.parse(argumentsText)) : {};
      const result = await connection.request("tools/call", { name: tool.name }, signal, { headers, argumentsText });
      if (result.resultType === "input_required") {
        throw new Error("The tool asks for input that this page cannot give.");
      }
      return { text: resultText(result), isError: result.isError === true };
    });
  }

  /**
   * @template T
   * @param {AbortSignal} signal
   * @param {(connection: McpConnection, error: unknown) => boolean} mayRepeat On a new connection.
   * @param {(connection: McpConnection) => Promise<T>} work
   */
  async #connected(signal, mayRepeat, work) {
    const old = this.#connection;
    try {
      if (old) return await work(old);
    } catch (error) {
      if (signal.aborted || !old || !mayRepeat(old, error)) throw error;
    }
    this.#connection = undefined;
    const connection = new McpConnection(this.#endpoint);
    await connection.open(signal);
    return await work(this.#connection = connection);
  }
}

/**
 * Nothing that a result links to is fetched.
 * @param {any} result
 */
function resultText({ content, structuredContent }) {
  const blocks = Array.isArray(content) ? content : [];
  const parts = blocks.map((block) => {
    const text = block?.type === "text" ? block.text : block?.resource?.text;
    if (typeof text === "string") return text;
    return block?.type === "resource_link" ? `[A link to ${block.uri}]` : `[The result's ${block?.type} is left out.]`;
  });
  const hasText = blocks.some((block) => block?.type === "text");
  if (!hasText && structuredContent !== undefined) parts.push(JSON.stringify(structuredContent));
  return parts.join("\n\n");
}
