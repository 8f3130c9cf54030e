// Requests to Langfuse on a bad day, and the count of what did not arrive.
import { setTimeout as sleep } from "node:timers/promises";

import { environment } from "./channel.mjs";
import { SetupError } from "./values.mjs";

const CLOUD = "https://cloud.langfuse.com";
const ATTEMPTS = 4;
const RETRY_WINDOW_MS = 8000; // no new attempt after this long, not counting waits that the server asked for
const MAX_RETRY_AFTER_MS = 65_000; // Langfuse Cloud's limits reset each minute
const REST_MS = 30_000; // after giving up on an endpoint, fail at once for this long

const { fetch } = globalThis; // the script may replace it with a mock
const servers = new Map();

/** The server that a client's or span processor's parameters name, or null where there are no keys. */
export function serverFor({ publicKey, secretKey, baseUrl, timeout, additionalHeaders } = {}) {
  const { env } = process;
  publicKey ||= env.LANGFUSE_PUBLIC_KEY;
  secretKey ||= env.LANGFUSE_SECRET_KEY;
  if (!publicKey && !secretKey) return null;
  if (!publicKey || !secretKey) {
    const missing = publicKey ? "LANGFUSE_SECRET_KEY" : "LANGFUSE_PUBLIC_KEY";
    throw new SetupError(`${missing} is not set, but the other key is. Set both, or neither to run offline.`);
  }
  environment.secretKeys.add(secretKey);
  const url = (
    baseUrl ||
    env.LANGFUSE_BASE_URL ||
    env.LANGFUSE_BASEURL ||
    env.LANGFUSE_HOST ||
    CLOUD
  ).replace(/\/+$/, "");
  const headers = {
    Authorization: `Basic ${btoa(`${publicKey}:${secretKey}`)}`,
    "Content-Type": "application/json",
    "x-langfuse-sdk-name": "javascript",
    "x-langfuse-sdk-version": environment.sdk,
    "x-langfuse-public-key": publicKey,
    ...additionalHeaders,
  };
  const key = JSON.stringify([url, headers]);
  if (!servers.has(key))
    servers.set(key, new Server(url, headers, timeout || Number(env.LANGFUSE_TIMEOUT) || 10));
  return servers.get(key);
}

export function undelivered() {
  return [...servers.values()].flatMap(({ lost, cause }) => {
    const losses = Array.from(lost, ([what, count]) => `${count} ${what}`).join(", ");
    return losses
      ? [`Langfuse did not receive ${losses} (${cause}). The verdict does not depend on them.`]
      : [];
  });
}

class Server {
  lost = new Map();
  cause = "";
  #headers;
  #timeoutMs;
  #restingUntil = new Map();
  #project;

  constructor(url, headers, timeoutS) {
    this.url = url;
    this.#headers = headers;
    this.#timeoutMs = timeoutS * 1000;
  }

  lose(what, count) {
    this.lost.set(what, (this.lost.get(what) ?? 0) + count);
  }

  /** Also proves the keys, before any agent call is spent. A server that is down proves nothing. */
  async projectId() {
    const reply = await (this.#project ??= this.request("projects"));
    if ([401, 403].includes(reply.status)) {
      throw new SetupError(
        `Langfuse at ${this.url} refused the keys. Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, ` +
          "and that LANGFUSE_BASE_URL is their region. Or unset both keys.",
      );
    }
    return reply.json?.data?.[0]?.id;
  }

  /** A GET, or a POST if there is a body. Spans and scores have fixed ids, so a repeat does no harm. */
  async request(endpoint, body, headers) {
    if (Date.now() < this.#restingUntil.get(endpoint)) return { ok: false };
    let deadline = Date.now() + RETRY_WINDOW_MS;
    for (let attempt = 1; ; attempt++) {
      const reply = await this.#attempt(endpoint, body, headers);
      if (reply.status < 500 && ![408, 429].includes(reply.status)) return reply;
      const wait = reply.retryAfterMs || 100 * 2 ** attempt;
      deadline += reply.retryAfterMs || 0;
      if (attempt === ATTEMPTS || wait > MAX_RETRY_AFTER_MS || Date.now() + wait > deadline) {
        this.#restingUntil.set(endpoint, Date.now() + REST_MS);
        return reply;
      }
      await sleep(wait);
    }
  }

  async #attempt(endpoint, body, headers) {
    try {
      const response = await fetch(`${this.url}/api/public/${endpoint}`, {
        method: body ? "POST" : "GET",
        body,
        headers: { ...this.#headers, ...headers },
        signal: AbortSignal.timeout(this.#timeoutMs),
      });
      const { ok, status } = response;
      if (!ok) this.cause = `HTTP ${status}`;
      const json = await response.json().catch(() => undefined);
      return { ok, status, json, retryAfterMs: Number(response.headers.get("Retry-After")) * 1000 };
    } catch (error) {
      this.cause = error.cause?.code ?? error.name;
      return { ok: false };
    }
  }
}
