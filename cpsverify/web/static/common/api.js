// Requests to the server, and the state of the connection to it.

import { decodeJsonLines } from "./ndjson.js";

const RETRY_INTERVAL_MS = 1000;
const UNREACHABLE = "The server does not answer. Your edits are kept in this browser. Trying again…";
const RESTARTED = "The server has restarted with a new token. Open the URL that it printed; your edits are kept.";

export const token = new URLSearchParams(location.search).get("token") ?? "";

let connectionListener = () => {};
let retryTimer;

/** `details` has `message`, and for bad input also `file`, `line` and `column`. */
export class ApiError extends Error {
  constructor(details) {
    super(details.message);
    this.details = details;
  }
}

/** `listener` gets a message when the connection fails, and null when it works. */
export function monitorConnection(listener) {
  connectionListener = listener;
}

function reportFailure(message) {
  connectionListener(message);
  clearTimeout(retryTimer);
  retryTimer = setTimeout(() => sendRequest("session").catch(() => {}), RETRY_INTERVAL_MS);
  return new ApiError({ message: "There is no connection to the server." });
}

async function sendRequest(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/v1/${path}`, { method, headers, signal, body: JSON.stringify(body) }).catch(
    (error) => Promise.reject(signal?.aborted ? error : reportFailure(UNREACHABLE)),
  );
  if (response.status === 401) throw reportFailure(RESTARTED);
  connectionListener(null);
  if (response.ok) return response;
  throw new ApiError(await response.json().catch(() => ({ message: `HTTP status ${response.status}` })));
}

export async function fetchJson(path, options) {
  return (await sendRequest(path, options)).json();
}

/** Runs at most one job. Starting another cancels it, and the server then kills its process. */
export class JobSlot {
  #controller = null;

  cancel() {
    this.#controller?.abort();
  }

  /** Pass each event to `handlers[event]`, and an ApiError to `handlers.error`. A cancelled job calls none. */
  async run(path, body, handlers) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    try {
      const response = await sendRequest(path, { body, signal });
      for await (const { event, data } of readEvents(response, signal)) {
        if (signal.aborted) return;
        if (event === "error") throw new ApiError(data);
        handlers[event]?.(data);
      }
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError)) throw error;
      handlers.error(error);
    }
  }
}

async function* readEvents(response, signal) {
  try {
    yield* decodeJsonLines(response.body);
  } catch (error) {
    throw signal.aborted ? error : reportFailure(UNREACHABLE);
  }
}
