import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";

const out = mkdtempSync(join(tmpdir(), "agent-eval-"));
const read = (name: string) => readFileSync(join(out, name), "utf8");
let run: ReturnType<typeof spawnSync>;

beforeAll(() => {
  const options = ["--out", out, "--baseline", "none", "--no-notebook"];
  run = spawnSync("agent-eval", ["run", "routing.eval.ts", ...options], { encoding: "utf8" });
  if (run.error) throw run.error;
}, 600_000);

test("the gate passes", () => {
  // 0 passed, 1 regression, 2 error. The command's report becomes the failure message.
  expect(run.status, `${run.stdout}${run.stderr}`).toBe(0);
});

test("every ticket is scored", () => {
  const [routing] = JSON.parse(read("summary.json")).experiments;
  expect(routing.metrics.routed.scored).toBe(routing.cases);
});

test("the JUnit report holds no failure", () => {
  expect(read("junit.xml")).not.toMatch(/<(failure|error)\b/);
});
