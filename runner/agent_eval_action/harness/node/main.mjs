// Loads the script and calls its `experiment(context)`.
import path from "node:path";
import { pathToFileURL } from "node:url";

import { exit, job, onClose, sendEnvironment } from "./channel.mjs";
import { flush, installClients, LangfuseClient, serverOf } from "./clients.mjs";
import { datasetVersion, installDatasets, jobItems } from "./datasets.mjs";
import { installExperiments } from "./experiment.mjs";
import { finish, noteError } from "./outcome.mjs";
import { installScores } from "./scores.mjs";
import { client, prepareImports } from "./sdk.mjs";
import { scope, startTracing } from "./spans.mjs";
import { SetupError } from "./values.mjs";

const HOW_TO_END = "Return, or throw RegressionError to fail the gate.";

class ProcessExit extends Error {}

function fail(error) {
  noteError(error);
  finish();
}

function guardProcess() {
  process.exit = (code) => {
    const error = new ProcessExit(`The script called process.exit(${code ?? ""}). ${HOW_TO_END}`);
    // It counts even if it is caught: in a task as that case's crash, elsewhere as the script's.
    (scope.getStore()?.trial?.abort ?? noteError)(error);
    throw error;
  };
  // Node would end the process. A task's stray error should cost only its own case.
  process.on("uncaughtException", (error) => (scope.getStore()?.trial?.abort ?? fail)(error));
  process.on("beforeExit", () =>
    fail(new SetupError("The script awaits a promise that nothing can settle.")),
  );
  onClose(() => flush().finally(() => exit(1)));
}

function entryPoint(exported) {
  // Imported CommonJS has its exports under `default`, and so a compiled default export is two deep.
  const levels = [exported, exported.default, exported.default?.default];
  const holder = levels.find((level) => typeof level?.experiment === "function");
  const experiment = holder?.experiment.bind(holder) ?? levels.find((level) => typeof level === "function");
  if (experiment) return experiment;
  throw new SetupError(
    `${path.basename(job.script)} exports no \`experiment\` function. Add \`export async function ` +
      "experiment(context)` that calls `context.runExperiment(...)`. If it is a helper, start its name with `_`.",
  );
}

async function callScript() {
  await prepareImports();
  const experiment = entryPoint(await import(pathToFileURL(job.script)));
  sendEnvironment();
  // Only now: the script may have loaded a .env file, or started OpenTelemetry with a mask.
  startTracing();
  const langfuse = new LangfuseClient();
  await serverOf(langfuse)?.projectId();
  const data = await jobItems(langfuse);
  const metadata = Object.keys(job.metadata).length ? job.metadata : undefined;
  await experiment(new client.RunnerContext({ client: langfuse, data, datasetVersion, metadata }));
  if (Number(process.exitCode)) throw new SetupError(`The script set process.exitCode. ${HOW_TO_END}`);
}

// OpenInference spends the default 128 attributes on messages, and its token counts would be dropped.
process.env.OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT ??= "10000";
guardProcess();
installClients();
installDatasets();
installScores();
installExperiments();
callScript().then(finish, fail);
