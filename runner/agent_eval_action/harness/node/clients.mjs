// Every `LangfuseClient` and `LangfuseSpanProcessor`, the script's own too, is one of these subclasses.
import { deliver, drain } from "./delivery.mjs";
import { masks } from "./masks.mjs";
import { client, otel, replaceExports } from "./sdk.mjs";
import { serverFor } from "./server.mjs";
import { plain, SetupError } from "./values.mjs";

const NO_KEYS =
  "This needs Langfuse, and there are no keys. Set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.";
const OFFLINE = { publicKey: "offline", secretKey: "offline", baseUrl: "offline://no-langfuse-keys" };

const servers = new WeakMap();
export const serverOf = (langfuse) => servers.get(langfuse);
export const processors = new Set();

function connection(params, server) {
  if (!server) return OFFLINE;
  // A blank argument, as from a secret that is not set, means the default.
  const { publicKey, secretKey } = params ?? {};
  return { publicKey: publicKey || undefined, secretKey: secretKey || undefined, baseUrl: server.url };
}

export class LangfuseClient extends client.LangfuseClient {
  constructor(params) {
    const server = serverFor(params);
    super({ ...params, ...connection(params, server) });
    servers.set(this, server);
    if (!server) {
      this.api._options.baseUrl = () => Promise.reject(new SetupError(NO_KEYS));
    }
    this.score.apiClient = {
      ingestion: { batch: async ({ batch }) => (server && deliver(server, "scoreEvents", batch), {}) },
      scores: { create: async (batch) => void (server && deliver(server, "scores", batch)) },
    };
    this.score.flush = drain;
  }

  /** Empty where it is unknown. SDK 5 would fail the whole experiment for want of a link. */
  async getTraceUrl(traceId) {
    this.projectId ??= await serverOf(this)?.projectId();
    return this.projectId ? super.getTraceUrl(traceId) : "";
  }
}

export class LangfuseSpanProcessor extends otel.LangfuseSpanProcessor {
  constructor(params) {
    const server = serverFor(params);
    const exporter = {
      export(spans, done) {
        if (server) deliver(server, "spans", spans);
        done({ code: 0 });
      },
      forceFlush: drain,
      shutdown: drain,
    };
    const route = params?.exporter ? {} : { exporter, exportMode: "immediate", compression: undefined };
    super({ ...params, ...connection(params, server), ...route });
    if (!server) this.mediaService.process = async () => {};
    adopt(this);
  }
}

export function adopt(processor) {
  processors.add(processor);
  if (processor.mask) masks.add(processor.mask);
}

const sdkCreate = client.ScoreManager.prototype.create;

/** Hand a score to Langfuse without recording it. The server takes no null, and booleans as 0 and 1. */
export function sendScore(manager, score) {
  if (score.value == null) return;
  const boolean = typeof score.value === "boolean" && { value: Number(score.value), dataType: "BOOLEAN" };
  sdkCreate.call(manager, plain({ ...score, ...boolean }));
  manager.handleFlush();
}

export async function flush() {
  await Promise.allSettled(Array.from(processors, (processor) => processor.forceFlush()));
  await drain();
}

export function installClients() {
  replaceExports("@langfuse/client", { LangfuseClient });
  replaceExports("@langfuse/otel", { LangfuseSpanProcessor });
}
