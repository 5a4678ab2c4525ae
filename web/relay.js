// Requests to other origins, which only a worker may make. It is given no cookie, and knows nothing of the API key.

/** @import { News, Order } from "./relay_worker.js" */
/** @typedef {{status: number, headers: Headers, body: ReadableStream<BufferSource>}} Answer */

const MOST_BYTES = 16 << 20;

/**
 * @param {Order} order
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
export function relay(order, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const worker = new Worker("relay_worker.js", { type: "module" });
    /** @type {ReadableStreamDefaultController<BufferSource>} */
    let stream;
    const body = new ReadableStream({ start: (controller) => void (stream = controller), cancel: end });
    // A browser does not tell a refusal under CORS from a server that is not there.
    let whyBroken = `It cannot be reached, or does not let pages from ${location.origin} use it (CORS).`;
    let size = 0;

    function end() {
      worker.onmessage = null;
      worker.terminate();
      signal.removeEventListener("abort", abort);
    }
    /** @param {unknown} error */
    function fail(error) {
      end();
      stream.error(error);
      reject(error);
    }
    function abort() {
      fail(signal.reason);
    }

    signal.addEventListener("abort", abort);
    worker.onerror = () => fail(new Error("The page cannot load its worker. Is Taruca still running?"));
    worker.onmessage = (/** @type {MessageEvent<News>} */ { data: { head, bytes, broken } }) => {
      size += bytes?.byteLength ?? 0;
      if (broken) return fail(new Error(whyBroken));
      if (size > MOST_BYTES) return fail(new Error(`Its answer is larger than ${MOST_BYTES >> 20} MiB.`));
      if (bytes) return stream.enqueue(bytes);
      if (head) {
        whyBroken = "The connection broke before the answer was complete.";
        return resolve({ status: head.status, headers: new Headers(head.headers), body });
      }
      end();
      stream.close();
    };
    worker.postMessage(order);
  });
}
