// Wraps evaluators, so that their scores and crashes are seen before the SDK drops any.
import { note } from "./channel.mjs";
import { maskFailure, maskScore } from "./masks.mjs";
import { noteRegression } from "./outcome.mjs";
import { scope } from "./spans.mjs";
import { toFailure, toScore } from "./values.mjs";

/** The scores and failures of one trial, or of an experiment's run evaluators. */
export class Grades {
  scores = new Map(); // by the score's id, since Langfuse lets a later score replace an earlier one
  failures = [];

  /** Wrap an evaluator of `trial`, or with no trial a run evaluator. The result never rejects. */
  watch(evaluator, index, trial) {
    const name = evaluator?.name || `evaluator ${index + 1}`;
    return async (params) => {
      try {
        const returned = await scope.run({ trial, judge: true }, () => evaluator(params));
        const evaluations = [returned].flat(2).filter((one) => isEvaluation(one, name));
        for (const score of evaluations.map((one) => toScore(one, "evaluator")))
          this.scores.set(score, score);
        return evaluations;
      } catch (error) {
        if (trial) this.failures.push(toFailure(error, "evaluator", name));
        else if (!noteRegression(error)) this.failures.push(toFailure(error, "run_evaluator", name));
        return [];
      }
    };
  }

  async masked() {
    return {
      scores: await Promise.all(Array.from(this.scores.values(), maskScore)),
      failures: await Promise.all(this.failures.map(maskFailure)),
    };
  }
}

function isEvaluation(one, evaluator) {
  if (one == null) return false;
  if (typeof one !== "object") {
    note(
      `The evaluator \`${evaluator}\` returned a bare ${typeof one}, which is no score. Return \`{ name, value }\`.`,
    );
    return false;
  }
  if (!one.name || !("value" in one)) throw new TypeError("An evaluation needs a `name` and a `value`.");
  return true;
}
