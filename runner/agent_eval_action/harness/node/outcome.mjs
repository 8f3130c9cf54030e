// Notes the script's regression or error, and ends the process.
import { exit, note, send } from "./channel.mjs";
import { flush } from "./clients.mjs";
import { maskFailure, maskText } from "./masks.mjs";
import { undelivered } from "./delivery.mjs";
import { ancestry, HarnessError, toFailure } from "./values.mjs";

const NO_DATA =
  "The script has no cases to run. Give --dataset (in the action, `dataset_name`), set `dataset` in " +
  "agent-eval.toml, or pass `data` to `runExperiment`.";

/** `results`: what each `runExperiment` returned. `partial`: the script sees only some of its items. */
export const progress = { results: [], partial: false };
let regression;
let failure;
let ending;

/** Whether this is a `RegressionError`, the SDK's or the script's own. The first one is kept. */
export function noteRegression(error) {
  if (!ancestry(error).includes("RegressionError")) return false;
  regression ??= error;
  return true;
}

export function noteError(error) {
  if (error?.message?.startsWith?.("`data` must be provided")) error = new HarnessError(NO_DATA);
  if (!noteRegression(error)) failure ??= toFailure(error, "script");
}

/** Deliver, report and exit, whatever the script has left running. Never returns. */
export const finish = () => (ending ??= end());

async function end() {
  const outcome = { failure: failure && (await maskFailure(failure)), regression: await regressionRecord() };
  await flush();
  undelivered().forEach(note);
  await send({ type: "script_finished", ...outcome });
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))),
  );
  exit(0);
}

async function regressionRecord() {
  if (!regression) return null;
  const { message, metric, value, threshold, result } = regression;
  const figure = (given) => (given == null || Number.isFinite(given) ? given : maskText(String(given)));
  return {
    name: ancestry(regression)[0],
    message: await maskText(String(message ?? "")),
    metric: metric == null ? null : String(metric),
    value: await figure(value),
    threshold: await figure(threshold),
    position: progress.results.includes(result) ? progress.results.indexOf(result) : null,
  };
}
