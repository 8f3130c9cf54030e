// Written to the contract of langfuse/experiment-action: nothing here knows about agent-eval.
import { RegressionError } from "@langfuse/client";
import type { Evaluator, RunEvaluator, RunnerContext } from "@langfuse/client";

import { answer } from "./_agent.js";

const MIN_ACCURACY = 0.9;

const data = [
  { input: "Where is order A100?", expectedOutput: "shipped", metadata: { case_id: "shipped" } },
  { input: "Did A101 arrive?", expectedOutput: "delivered", metadata: { case_id: "delivered" } },
  { input: "What happened to A102?", expectedOutput: "cancelled", metadata: { case_id: "cancelled" } },
  { input: "Where is A999?", expectedOutput: "unknown", metadata: { case_id: "no-such-order" } },
  { input: "Where is my parcel?", expectedOutput: "order number", metadata: { case_id: "no-number" } },
];

const correct: Evaluator = async ({ output, expectedOutput }) => ({
  name: "correct",
  value: output.includes(expectedOutput) ? 1 : 0,
});

const accuracy: RunEvaluator = async ({ itemResults }) => ({
  name: "accuracy",
  value: itemResults.filter(({ evaluations }) => evaluations[0].value === 1).length / itemResults.length,
});

export async function experiment(context: RunnerContext) {
  const result = await context.runExperiment({
    name: "support-typescript",
    data: context.data ?? data,
    task: (item) => answer(item.input as string),
    evaluators: [correct],
    runEvaluators: [accuracy],
  });
  const value = Number(result.runEvaluations[0].value);
  if (value < MIN_ACCURACY) {
    throw new RegressionError({ result, metric: "accuracy", value, threshold: MIN_ACCURACY });
  }
  return result;
}
