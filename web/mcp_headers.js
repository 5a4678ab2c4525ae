// The headers in which MCP, from revision 2026-07-28, repeats a call's name and some of its arguments.

const MARK = "x-mcp-header";
const NAME = /^[\w!#$%&'*+.^`|~-]+$/;
const HOLD_VALUES = ["const", "default", "enum", "examples"];
const HOLD_SCHEMAS_BY_NAME = ["properties", "patternProperties", "$defs", "definitions"];

/**
 * Each mark in a schema, with the path to its argument if `properties` alone lead there.
 * @param {any} schema
 * @param {string[]} [path]
 * @returns {Generator<{name: any, type: any, path?: string[]}>}
 */
function* marksIn(schema, path) {
  if (typeof schema !== "object" || schema === null) return;
  for (const [key, value] of Object.entries(schema)) {
    if (key === MARK) {
      yield { name: value, type: schema.type, path };
    } else if (HOLD_SCHEMAS_BY_NAME.includes(key)) {
      for (const [name, inner] of Object.entries(value ?? {})) {
        yield* marksIn(inner, path && key === "properties" ? [...path, name] : undefined);
      }
    } else if (!HOLD_VALUES.includes(key)) yield* marksIn(value);
  }
}

/**
 * A tool whose marks are not sound must not be offered.
 * @param {object} schema
 */
export function hasSoundMarks(schema) {
  const marks = [...marksIn(schema, [])];
  const sound = marks.every(({ name, type, path }) =>
    typeof name === "string" && NAME.test(name) && path?.length && ["string", "integer", "boolean"].includes(type)
  );
  return sound && new Set(marks.map(({ name }) => name.toLowerCase())).size === marks.length;
}

/**
 * @param {{name: string, inputSchema: object}} tool
 * @param {any} given The arguments.
 */
export function callHeaders(tool, given) {
  /** @type {Record<string, string>} */
  const headers = { "Mcp-Name": encode(tool.name) };
  for (const { name, path = [] } of marksIn(tool.inputSchema, [])) {
    const value = path.reduce((within, key) => within?.[key], given);
    if (["string", "number", "boolean"].includes(typeof value)) headers[`Mcp-Param-${name}`] = encode(String(value));
  }
  return headers;
}

/** @param {string} text */
function encode(text) {
  if (/^[ -~]*$/.test(text) && text === text.trim() && !/^=\?base64\?.*\?=$/.test(text)) return text;
  return `=?base64?${btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""))}?=`;
}
