// Makes each Node process that a base commit's agent starts import that commit's code.
import path from "node:path";
import { fileURLToPath } from "node:url";
import { isMainThread } from "node:worker_threads";

const own = fileURLToPath(import.meta.url);
// The harness does this itself, together with pinning the SDK.
const isHarness = path.dirname(process.argv[1] ?? "") === path.dirname(own);

if (process.env.AGENT_EVAL_RELOCATE && isMainThread && !isHarness) {
  const { redirectImports } = await import("./resolution.mjs");
  redirectImports({ pinned: {}, sdkFile: own, relocate: JSON.parse(process.env.AGENT_EVAL_RELOCATE) });
}
