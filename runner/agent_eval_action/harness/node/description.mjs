// What agent-eval is told of an experiment before it makes a plan.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

import { datasets } from "./datasets.mjs";
import { maskFields, maskJson, masks } from "./masks.mjs";
import { projectFiles } from "./resolution.mjs";
import { plain } from "./values.mjs";

function digest(parts) {
  const hash = createHash("sha256");
  for (const part of parts) hash.update(part).update("\0");
  return hash.digest("hex").slice(0, 16);
}

async function describeItem({ id, input, expectedOutput, metadata }) {
  const item = {
    id: plain(id),
    input: plain(input),
    expected_output: plain(expectedOutput),
    metadata: plain(metadata),
  };
  return masks.size ? { ...item, masked: await maskFields(item) } : item;
}

// Taken once: what tasks go on to import would be missing when they are replayed.
let sources;

export async function describe({ name, runName, data, metadata, evaluators }, projectUrl) {
  sources ??= digest(
    projectFiles()
      .sort()
      .map((file) => readFileSync(file)),
  );
  const masked = await maskJson(plain(metadata));
  return {
    type: "experiment",
    name: String(name),
    run_name: runName ? String(runName) : null,
    items: await Promise.all(data.map(describeItem)),
    metadata: masked?.constructor === Object ? masked : {},
    dataset: datasets.get(data[0]?.datasetId),
    evaluators: digest((evaluators ?? []).map(String)),
    sources,
    project_url: projectUrl,
  };
}
