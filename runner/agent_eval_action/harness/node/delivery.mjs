// Sends the spans and scores that the SDK has prepared. Its own queues drop spans when they fill up,
// send batches that are too large for the server, and only log what they lose.
import { gzipSync } from "node:zlib";

import { JsonTraceSerializer, major } from "./sdk.mjs";

const BATCH_SIZE = 512;
const INTERVAL_MS = 3000; // SDK 6 posts scores to an endpoint with a low quota
const PARALLEL_REQUESTS = 4;

const KINDS = {
  spans: {
    what: "spans",
    endpoint: "otel/v1/traces",
    maxBytes: 4_000_000,
    encode: (spans) => JsonTraceSerializer.serializeRequest(spans),
    ...(major >= 6 && {
      headers: { "x-langfuse-ingestion-version": "4", "Content-Encoding": "gzip" },
      compress: (body) => gzipSync(body, { level: 1 }),
    }),
  },
  scores: {
    what: "scores",
    endpoint: "scores",
    maxBytes: 1_000_000,
    encode: (scores) => Buffer.from(JSON.stringify(scores)),
  },
  scoreEvents: {
    what: "scores",
    endpoint: "ingestion",
    maxBytes: 4_000_000,
    encode: (batch) => Buffer.from(JSON.stringify({ batch })),
  },
};

const outboxes = new Map();

/** Queue things of one of the kinds above. */
export function deliver(server, kind, things) {
  if (!outboxes.has(server)) outboxes.set(server, {});
  (outboxes.get(server)[kind] ??= new Outbox(server, KINDS[kind])).add(things);
}

/** Resolves once everything queued so far has arrived or been given up on. */
export async function drain() {
  await Promise.all([...outboxes.values()].flatMap(Object.values).map((outbox) => outbox.flush()));
}

class Outbox {
  #server;
  #kind;
  #queue = [];
  #lanes = Array.from({ length: PARALLEL_REQUESTS }, () => Promise.resolve());
  #timer;

  constructor(server, kind) {
    this.#server = server;
    this.#kind = kind;
  }

  add(things) {
    this.#queue.push(...things);
    if (this.#queue.length >= BATCH_SIZE) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), INTERVAL_MS).unref();
  }

  flush() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const batch = this.#queue.splice(0);
    if (batch.length) this.#lanes.push(this.#lanes.shift().then(() => this.#send(batch)));
    return Promise.all(this.#lanes);
  }

  async #send(batch) {
    const { what, endpoint, maxBytes, encode, headers, compress } = this.#kind;
    const body = encode(batch);
    if (body.length > maxBytes && batch.length > 1) {
      await this.#send(batch.splice(0, batch.length >> 1));
      return this.#send(batch);
    }
    const { ok, status, json } = await this.#server.request(endpoint, compress?.(body) ?? body, headers);
    if (!ok) this.#server.lose(what, batch.length);
    else if (status === 207 && json?.errors?.length) {
      this.#server.lose(what, json.rejected ?? json.errors.length);
      this.#server.cause = "rejected as invalid";
    }
  }
}
