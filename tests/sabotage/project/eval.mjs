// The agent of bot.py and the experiments of eval.py, in Node.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { startObservation } from "@langfuse/tracing";

const { tidy } = createRequire(import.meta.url)(`${process.env.SITE}/tidy.cjs`);
const PROMPTS = JSON.parse(readFileSync(new URL("prompts.json", import.meta.url), "utf8"));
const IN_CODE = ["leak", "variable"];
let remembers = false;

async function task({ input }) {
  const [topic, number] = input.split(" ");
  const messages = [
    { role: "system", content: IN_CODE.includes(topic) ? "plain" : PROMPTS[topic] },
    { role: "user", content: input },
  ];
  const call = startObservation("llm", { model: "gpt-4o" }, { asType: "generation" });
  const response = await fetch(`${process.env.MODEL_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "gpt-4o", messages }),
  });
  const { choices, usage } = await response.json();
  call.update({ usageDetails: { input: usage.prompt_tokens, output: 0 } }).end();
  let { answer, tools } = JSON.parse(choices[0].message.content);
  if (topic === "leak" && PROMPTS.leak === "broken") {
    if (number < 4) remembers = true;
    else if (remembers) tools = [...tools, ...tools, ...tools];
  }
  for (const name of tools) {
    startObservation(name, { input: { region: process.env.REGION.toLowerCase() } }, { asType: "tool" }).end();
  }
  return topic === "all_wrong" ? tidy(answer) : answer;
}

async function evaluator({ input, output }) {
  const [topic] = input.split(" ");
  if (topic === "few_wrong") return { name: "answer_equals", value: output === "red green blue" };
  if (topic === "vanishing" && output) return { name: "answer_regex", value: output.includes("red") };
  if (topic === "evaluator_crash") return { name: "second_word", value: output.split(" ")[1].startsWith("green") };
  return [];
}

export async function experiment(context) {
  const groups = {};
  for (const item of context.data) (groups[process.env.ONE_EXPERIMENT ?? item.input.split(" ")[0]] ??= []).push(item);
  for (const [name, data] of Object.entries(groups)) {
    await context.runExperiment({ name, data, task, evaluators: [evaluator], maxConcurrency: 1 });
  }
}
