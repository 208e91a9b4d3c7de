// Requests. Every URL is relative, so the console works under a proxy's prefix.
import { explain } from "./messages.js";
import { queryOf } from "./routes.js";

const READ_MS = 30_000,
  CHANGE_MS = 90_000,
  SLOWEST_BYTES_A_MS = 50,
  BUSY_TRIES = 30;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
// crypto.randomUUID exists only on HTTPS and localhost.
export const randomId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const key = {
  /** A header holds only ASCII. With anything else, `fetch` fails as if the server were down. */
  canBeSent: (text) => /^[ -~]+$/.test(text),
  get: () => [sessionStorage.getItem("key") ?? ""].find(key.canBeSent),
  set: (text) => sessionStorage.setItem("key", text),
  forget: () => sessionStorage.removeItem("key"),
};

/** `status` is 0 without a reply. `errors` has the index of each item that was refused. */
function failure(status, problem = {}) {
  return Object.assign(new Error(explain(status, problem)), {
    status,
    code: problem.code,
    errors: problem.errors ?? [],
  });
}

async function request(path, read, { query = {}, json, headers, bearer = key.get(), timeout = READ_MS, ...options }) {
  const search = String(queryOf(query));
  let response;
  try {
    response = await fetch(search ? `${path}?${search}` : path, {
      ...options,
      ...(json && { body: JSON.stringify(json) }),
      headers: {
        ...headers,
        ...(json && { "Content-Type": "application/json" }),
        ...(bearer && { Authorization: `Bearer ${bearer}` }),
      },
      signal: timeout ? AbortSignal.timeout(timeout) : null,
      cache: "no-store", // an erased sample's picture must not outlive it in the browser
    });
    if (response.ok) return response.status === 204 ? null : await read(response);
  } catch {
    throw failure(0);
  }
  throw failure(response.status, await response.json().catch(() => ({})));
}

export const get = (path, options = {}) => request(path, (reply) => reply.json(), options);
export const getBlob = (path, options = {}) => request(path, (reply) => reply.blob(), options);
/** For many small pictures, a data: URL costs the browser less than a blob, which goes through another process. */
export const getDataUrl = (path, options = {}) => request(path, asDataUrl, options);

async function asDataUrl(reply) {
  const characters = Array.from(new Uint8Array(await reply.arrayBuffer()), (byte) => String.fromCharCode(byte));
  return `data:${reply.headers.get("Content-Type")};base64,${btoa(characters.join(""))}`;
}

/** Waits while the server's queue is full. */
export async function send(path, options) {
  const bytes = [...(options.body?.values() ?? [])].reduce((sum, part) => sum + (part.size ?? 0), 0);
  for (let tries = 1; ; tries++) {
    try {
      return await get(path, {
        method: "POST",
        timeout: CHANGE_MS + Math.ceil(bytes / SLOWEST_BYTES_A_MS),
        ...options,
      });
    } catch (error) {
      if (error.status !== 429 || tries === BUSY_TRIES) throw error;
      await pause(1000);
    }
  }
}

// The changes that may or may not have arrived, by their content.
const inDoubt = new Map();
let running = 0;

export const isChanging = () => running > 0;

/** A change whose reply was lost can be made again, and is applied once. `content` stands for a `body` of files. */
export async function change(path, { content, query, ...options } = {}) {
  const name = JSON.stringify([path, options.method, options.json, content]);
  if (!inDoubt.has(name)) inDoubt.set(name, { query, headers: { "Idempotency-Key": randomId() } });
  running++;
  try {
    const answer = await send(path, { ...options, ...inDoubt.get(name) });
    inDoubt.clear(); // after another change, the same request is meant anew
    return answer;
  } catch (error) {
    if (error.status === 409) inDoubt.delete(name);
    if (!error.code && (error.status === 0 || error.status >= 500))
      error.message += " It is safe to try again: nothing is done twice.";
    throw error;
  } finally {
    running--;
  }
}

/** Send `items`, and again without those that the server refuses for a reason that `isOwnFault` accepts. */
export async function withoutRefused(items, sendSome, isOwnFault, onRefused) {
  while (items.length) {
    try {
      return { answer: await sendSome(items), sent: items };
    } catch (error) {
      if (!error.errors?.length || !error.errors.every((each) => items[each.index] && isOwnFault(each.code)))
        throw error;
      const refused = new Map(error.errors.map((each) => [items[each.index], each]));
      refused.forEach((problem, item) => onRefused(item, problem));
      items = items.filter((item) => !refused.has(item));
    }
  }
  return { answer: null, sent: [] };
}
