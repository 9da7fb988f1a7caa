// Calls the broker. 64-bit numbers travel as strings, and must never pass through `Number`.

const PROOF = "tidegate-proof";

export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Keeps the half of the session that is not in the cookie. @param {string | undefined} proof */
export function keepProof(proof) {
  if (proof) localStorage.setItem(PROOF, proof);
  else localStorage.removeItem(PROOF);
}

export const hasProof = () => localStorage.getItem(PROOF) !== null;

/** @param {string} path @param {object} request @param {AbortSignal} [signal] */
export async function post(path, request, signal) {
  const proof = localStorage.getItem(PROOF);
  const response = await fetch(`/console/api/${path}`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(proof && { "x-tidegate-proof": proof }) },
    body: JSON.stringify(request),
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Failure(0, "The broker cannot be reached.");
  });
  const text = await response.text();
  if (response.ok) return JSON.parse(text);
  if (response.status === 401 && !path.startsWith("session/")) dispatchEvent(new Event("logout"));
  const isJson = response.headers.get("content-type") === "application/json";
  const message = isJson ? JSON.parse(text).message : text.slice(0, 500);
  throw new Failure(response.status, message || `The reply was HTTP ${response.status}.`);
}

/**
 * Makes a call of the admin API.
 * @template {keyof Api.Calls} Name
 * @param {Name} name @param {Api.Sparse<Api.Calls[Name][0]>} request @param {AbortSignal} [signal]
 * @returns {Promise<Api.Calls[Name][1]>}
 */
export const call = (name, request, signal) => post(name, request, signal);

/** For `catch`: a part that is missing or forbidden is left out of a page. @param {unknown} error */
export function unlessWithheld(error) {
  if (error instanceof Failure && [403, 404].includes(error.status)) return undefined;
  throw error;
}

/** Ends early when the signal aborts. @param {number} ms @param {AbortSignal} signal */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => resolve(signal.removeEventListener("abort", end));
    signal.addEventListener("abort", end);
    setTimeout(end, signal.aborted ? 0 : ms);
  });
}

/**
 * Runs `refresh` after each pause in which the tab is visible, until the page is left.
 * @param {number} ms @param {AbortSignal} signal @param {() => Promise<unknown>} refresh
 */
export async function keepFresh(ms, signal, refresh) {
  for (await pause(ms, signal); !signal.aborted; await pause(ms, signal)) {
    if (!document.hidden) await refresh();
  }
}
