import type { RunnerContext } from "@langfuse/client";

function route(ticket: string): string {
  if (/refund|invoice/.test(ticket)) return "billing";
  return /password/.test(ticket) ? "account" : "support";
}

export function experiment(context: RunnerContext) {
  return context.runExperiment({
    name: "routing",
    task: async (item) => route(item.input as string),
    evaluators: [
      async ({ output, expectedOutput }) => ({ name: "routed", value: Number(output === expectedOutput) }),
    ],
  });
}
