// The Langfuse SDK and tsx, from the folders that execution/node.py chose.
import { realpathSync } from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";

import { environment, job } from "./channel.mjs";
import { redirectImports } from "./resolution.mjs";

const folders = JSON.parse(process.argv.pop());
const requireIn = (name) => createRequire(path.join(folders[name], "package.json"));
const fromClient = requireIn("@langfuse/client");
const fromOtel = requireIn("@langfuse/otel");
const files = {
  "@langfuse/client": fromClient.resolve("@langfuse/client"),
  "@langfuse/core": fromClient.resolve("@langfuse/core"),
  "@langfuse/otel": fromOtel.resolve("@langfuse/otel"),
  "@langfuse/tracing": requireIn("@langfuse/tracing").resolve("@langfuse/tracing"),
  "@opentelemetry/api": fromClient.resolve("@opentelemetry/api"),
};

export const client = fromClient(files["@langfuse/client"]);
export const otel = fromClient(files["@langfuse/otel"]);
export const tracing = fromClient(files["@langfuse/tracing"]);
export const { trace, SpanStatusCode } = fromClient(files["@opentelemetry/api"]);
const fromExporter = createRequire(fromOtel.resolve("@opentelemetry/exporter-trace-otlp-http"));
export const { JsonTraceSerializer } = fromExporter("@opentelemetry/otlp-transformer");

environment.sdk = fromClient("./package.json").version;
export const major = parseInt(environment.sdk);

/** Give whoever imports the package these exports in place of its own. */
export function replaceExports(name, replacements) {
  const loaded = fromClient.cache[files[name]];
  loaded.exports = Object.defineProperty({ ...loaded.exports, ...replacements }, "__esModule", {
    value: true,
  });
}

export async function prepareImports() {
  if (folders.tsx) await import(pathToFileURL(requireIn("tsx").resolve("tsx")));
  const relocate = job.relocate?.map((folder) => realpathSync(folder));
  redirectImports({ pinned: files, sdkFile: files["@langfuse/client"], relocate });
}

/** What NodeSDK does for traces, without its resource detectors and its exporters for logs and metrics. */
export function registerProvider(spanProcessor) {
  const { context, propagation } = fromClient(files["@opentelemetry/api"]);
  const { BasicTracerProvider } = fromOtel("@opentelemetry/sdk-trace-base");
  const core = fromOtel("@opentelemetry/core");
  const hooks = requireIn("@opentelemetry/sdk-node")("@opentelemetry/context-async-hooks");
  const propagators = [new core.W3CTraceContextPropagator(), new core.W3CBaggagePropagator()];
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [spanProcessor] }));
  context.setGlobalContextManager(new hooks.AsyncLocalStorageContextManager().enable());
  propagation.setGlobalPropagator(new core.CompositePropagator({ propagators }));
}
