// Records the scores that the script makes with `score.create`, which `score.trace` and the like call.
import { send } from "./channel.mjs";
import { sendScore } from "./clients.mjs";
import { maskScore } from "./masks.mjs";
import { client } from "./sdk.mjs";
import { running, scope } from "./spans.mjs";
import { toFailure, toScore } from "./values.mjs";

/** While the script sees only some items, its scores outside a trial stay off Langfuse. */
export const view = { partial: false };

function trialOf({ traceId }) {
  const current = scope.getStore()?.trial;
  if (running.has(current)) return current;
  return traceId ? [...running].find((trial) => trial.traceId === traceId) : undefined;
}

export function installScores() {
  client.ScoreManager.prototype.create = function create(data) {
    const trial = trialOf(data);
    if (!trial) {
      const masked = maskScore(toScore(data, "script"));
      send(masked.then((score) => ({ type: "score", score, trace_id: data.traceId })));
      if (!view.partial) sendScore(this, data);
      return;
    }
    try {
      const score = toScore(data, "script");
      trial.grades.scores.set(data.id ?? score, score);
      sendScore(this, data);
    } catch (error) {
      trial.grades.failures.push(toFailure(error, "evaluator", "score.create"));
    }
  };
}
