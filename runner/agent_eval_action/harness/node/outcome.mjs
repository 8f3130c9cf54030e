// How the script ends.
import { exit, note, send } from "./channel.mjs";
import { flush } from "./clients.mjs";
import { maskFailure, maskText } from "./masks.mjs";
import { undelivered } from "./server.mjs";
import { ancestry, toFailure } from "./values.mjs";

/** What each `runExperiment` returned. */
export const results = [];
let regression;
let failure;
let ending;

/** Keep the first `RegressionError`, be it the SDK's class or the script's own. */
export function noteRegression(error) {
  if (!ancestry(error).includes("RegressionError")) return false;
  regression ??= error;
  return true;
}

export function noteError(error) {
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
    position: results.includes(result) ? results.indexOf(result) : null,
  };
}
