// Calls to the server. A reply is handed over only if it is from the model on screen.
import { authorization } from "./token.js";

const TIMEOUT_SECONDS = 15;
const GATEWAY_ERRORS = [502, 503, 504];

// Its events are "changed", "locked" and "recovered".
export const server = new EventTarget();
let shownModel = null;

export class Outage extends Error {
  message = "The server is not answering.";
}

export class Refusal extends Error {
  constructor(status, { detail, fields }) {
    super(detail ?? `The server, or a proxy before it, answered with the status ${status}.`);
    Object.assign(this, { status, fields });
  }
}

export function expectAnyModel() {
  shownModel = null;
}

// JSON.parse would round an integer beyond 2^53, such as an id.
function keepDigits(_key, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? context.source : value;
}

function followModel(model) {
  shownModel ??= model;
  if (model === null || model === shownModel) return;
  server.dispatchEvent(new Event("changed"));
  throw new Error("The server has another model now.");
}

// `query` is an object or a list of pairs. The result has `headers`, and `content` as a Blob.
export async function request(path, { query, signal, seconds = TIMEOUT_SECONDS, ...options } = {}) {
  const signals = [AbortSignal.timeout(1000 * seconds), ...(signal ? [signal] : [])];
  const own = { headers: authorization(), cache: "no-store", signal: AbortSignal.any(signals) };
  let reply, content;
  try {
    reply = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {
      ...options,
      ...own,
    });
    content = await reply.blob();
  } catch {
    throw new Outage();
  }
  const model = reply.headers.get("relfit-model");
  if (model === null && GATEWAY_ERRORS.includes(reply.status)) throw new Outage();
  if (reply.status === 401) server.dispatchEvent(new Event("locked"));
  followModel(model);
  if (reply.ok) return { headers: reply.headers, content };
  const isJson = content.type.startsWith("application/json");
  throw new Refusal(reply.status, isJson ? JSON.parse(await content.text()) : {});
}

export async function call(path, options = {}) {
  const text = await (await request(path, options)).content.text();
  options.signal?.throwIfAborted();
  return JSON.parse(text, keepDigits);
}
