// Makes one request to an MCP server, and passes the answer on. The page's own policy forbids it other origins, and
// this script is served with one that allows them.

/**
 * @typedef {{url: string, method: string, headers: Record<string, string>, body?: string}} Order
 * @typedef {{head?: {status: number, headers: [string, string][]}, bytes?: BufferSource, broken?: boolean}} News
 *   With none of its fields, the body has ended.
 */

/** @param {News} news */
function tell(news) {
  postMessage(news);
}

addEventListener("message", async (/** @type {MessageEvent<Order>} */ { data: { url, ...request } }) => {
  try {
    const response = await fetch(url, { ...request, credentials: "omit", referrerPolicy: "no-referrer" });
    tell({ head: { status: response.status, headers: [...response.headers] } });
    const reader = response.body?.getReader();
    for (let bytes; (bytes = (await reader?.read())?.value);) tell({ bytes });
    tell({});
  } catch {
    tell({ broken: true });
  }
});

export {};
