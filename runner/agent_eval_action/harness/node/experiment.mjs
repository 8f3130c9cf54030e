// One call of `runExperiment`, carried out to a plan. The SDK still schedules and runs the items.
import { ask, job, send } from "./channel.mjs";
import { sendScore, serverOf } from "./clients.mjs";
import { fileItemIds } from "./datasets.mjs";
import { describe } from "./description.mjs";
import { Grades } from "./evaluators.mjs";
import { finish, results } from "./outcome.mjs";
import { view } from "./scores.mjs";
import { client, major } from "./sdk.mjs";
import { watchSpans } from "./spans.mjs";
import { Trial } from "./trial.mjs";
import { SetupError, toEvaluation } from "./values.mjs";

const { run: sdkRun, runItem: sdkRunItem } = client.ExperimentManager.prototype;
// The SDK logs crashes with their unmasked text. We report them ourselves.
const SILENT = { debug() {}, info() {}, warn() {}, error() {} };

/** An object that is `original`, but for these properties. */
const overlay = (original, properties) =>
  Object.create(original, Object.getOwnPropertyDescriptors(properties));

export function installExperiments() {
  let earlier = Promise.resolve();
  client.ExperimentManager.prototype.run = function run(config) {
    // Events name no experiment, so those that a script starts together take turns.
    const result = earlier.then(() => runToPlan(this, config));
    earlier = result.catch(() => {});
    return result;
  };
}

async function runToPlan(manager, config) {
  if (!Array.isArray(config.data) || typeof config.task !== "function") {
    throw new SetupError("`runExperiment` needs `data`, an array of items, and `task`, a function.");
  }
  const server = serverOf(manager.langfuseClient);
  const projectId = await server?.projectId();
  const projectUrl = projectId ? `${server.url}/project/${projectId}` : null;
  const plan = await ask(await describe(config, projectUrl));
  view.partial = plan.partial;
  const result = await new Experiment(manager, plan, projectId).run(config);
  results.push(result);
  return plan.last ? finish() : result;
}

class Experiment {
  #manager;
  #langfuse;
  #plan;
  #projectId;
  #blindSpot = watchSpans();
  #nextEntry = 0;
  #admission = Promise.resolve();
  #datasetRunId;

  constructor(manager, plan, projectId) {
    this.#manager = manager;
    this.#langfuse = manager.langfuseClient;
    this.#plan = plan;
    this.#projectId = projectId;
    this.#datasetRunId = plan.dataset_run_id;
  }

  async run(config) {
    const plan = this.#plan;
    const grades = new Grades();
    const data = plan.entries.map(({ item }) => config.data[item]);
    this.#langfuse.projectId ??= this.#projectId;
    const manager = overlay(this.#manager, {
      logger: SILENT,
      langfuseClient: this.#clientForSdk({ sendsScores: !plan.partial }),
      resolveProjectId: async () => this.#projectId,
      runItem: (params) => this.#runEntry(this.#nextEntry++, params),
    });
    const result = await sdkRun.call(manager, {
      ...config,
      data,
      runName: plan.run_name ?? config.runName,
      // A dataset run's id follows from its name, and the script's own choice stands.
      experimentId: config.experimentId ?? ((!data[0]?.datasetId && plan.experiment_id) || undefined),
      maxConcurrency: job.max_concurrency ?? config.maxConcurrency,
      runEvaluators: plan.last ? [] : config.runEvaluators?.map((one, index) => grades.watch(one, index)),
    });
    if (major < 6) result.experimentId = this.#datasetRunId ?? plan.experiment_id ?? result.experimentId;
    // `format` pairs the results with this array by position.
    data.length = 0;
    for (const { item } of result.itemResults) data.push(item);

    const writeBacks = await ask({
      type: "experiment_finished",
      ...(await grades.masked()),
      experiment_id: result.experimentId,
      dataset_run_id: result.datasetRunId ?? this.#datasetRunId,
      url: (this.#projectId && (result.experimentUrl ?? result.datasetRunUrl)) || null,
    });
    for (const { trace_id: traceId, observation_id: observationId, score } of writeBacks) {
      sendScore(this.#langfuse.score, {
        traceId,
        observationId: observationId ?? undefined,
        ...toEvaluation(score),
      });
    }
    return result;
  }

  /** Stands in for the SDK's `runItem`, which it calls once for each item, in order. */
  async #runEntry(index, params) {
    const { counted, replay } = this.#plan.entries[index];
    let result;
    if (replay) result = replayed(params.item, replay, this.#plan.dataset_run_id);
    else if (await this.#admitted(index)) {
      const trial = new Trial(index, this.#blindSpot);
      const manager = overlay(this.#manager, {
        logger: SILENT,
        langfuseClient: this.#clientForSdk({ trial }),
      });
      const fallbackExperimentId = this.#plan.experiment_id ?? params.fallbackExperimentId;
      if (params.item.datasetId) trial.datasetRunId = params.experimentId;
      result = await trial.run(
        (wrapped) => sdkRunItem.call(manager, { ...wrapped, fallbackExperimentId }),
        params,
      );
      this.#datasetRunId ??= trial.datasetRunId;
    }
    if (result && counted) return result;
    throw new Error("The SDK leaves an item that throws out of its results.");
  }

  #admitted(entry) {
    if (!this.#plan.paced) return true;
    return (this.#admission = this.#admission.then(() => ask({ type: "ready", entry })));
  }

  /** The client as the SDK's own loop sees it. Its scores have been recorded already. */
  #clientForSdk({ trial, sendsScores = true }) {
    const langfuse = this.#langfuse;
    return overlay(langfuse, {
      score: { create: (score) => sendsScores && sendScore(langfuse.score, score), async flush() {} },
      api: overlay(langfuse.api, { datasetRunItems: { create: (link) => this.#link(link, trial) } }),
      getTraceUrl: (traceId) => langfuse.getTraceUrl(traceId),
    });
  }

  /** SDK 5 links every item that has an id to a dataset run. */
  async #link(link, trial) {
    const server = serverOf(this.#langfuse);
    if (!server || fileItemIds.has(link.datasetItemId)) return {};
    const { ok, status, json } = await server.request("dataset-run-items", JSON.stringify(link));
    // These two mean that the id is the script's own.
    if (!ok && ![400, 404].includes(status)) server.lose("links to dataset items", 1);
    trial.datasetRunId = json?.datasetRunId;
    return { datasetRunId: trial.datasetRunId };
  }
}

/** A stored trial as the SDK's item result, for the script's own check. */
function replayed(item, { output, output_faithful, scores, trace_id }, datasetRunId) {
  const evaluations = scores.map((score) => {
    const texts = ["comment", "metadata", ...(["categorical", "text"].includes(score.kind) ? ["value"] : [])];
    return forbid(toEvaluation(score), score.text_faithful === false ? texts : []);
  });
  const result = {
    output,
    evaluations,
    traceId: trace_id ?? undefined,
    datasetRunId: datasetRunId ?? undefined,
    item,
  };
  return forbid(result, output_faithful ? [] : ["output"]);
}

function forbid(holder, names) {
  const get = () => {
    send({ type: "unfaithful" }); // reported apart, because the script may catch the error
    throw new SetupError("This was not stored faithfully, so the script's check cannot read it.");
  };
  for (const name of names) Object.defineProperty(holder, name, { get });
  return holder;
}
