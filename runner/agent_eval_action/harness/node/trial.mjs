// One call of the task, with its evaluators.
import { clearTimeout, setTimeout } from "node:timers";
import { setImmediate as giveWay } from "node:timers/promises";

import { closing, job, send } from "./channel.mjs";
import { Grades } from "./evaluators.mjs";
import { maskJson, masks, maskSpan } from "./masks.mjs";
import { trace } from "./sdk.mjs";
import { callsModel, disown, hasUsage, own, running, scope, spanRecord } from "./spans.mjs";
import { SetupError, toFailure, toJson } from "./values.mjs";

const NOT_TRACED = "tracing is switched off or sampled";
const STILL_OPEN = "a model call was still open when the case ended; await all of the agent's work";
const OPEN_SPAN_GRACE_MS = 500;

class CaseTimeout extends SetupError {
  message = `The task ran past \`case_timeout_s\` (${job.case_timeout_s} s).`;
}

export class Trial {
  grades = new Grades();
  spans = [];
  traceId;
  datasetRunId;
  /** While the task is running: fails it with an error that its own promise never saw. */
  abort;
  #entry;
  #root;
  #timing = {};
  #output;

  constructor(entry, stepsMissing) {
    this.#entry = entry;
    this.stepsMissing = stepsMissing;
  }

  /** Let the SDK run the item, and report it. Gives the SDK's result, or undefined after a crash. */
  async run(runItem, params) {
    running.add(this);
    let result;
    try {
      result = await runItem({
        ...params,
        task: (item) => this.#task(params.task, item),
        evaluators: (params.evaluators ?? []).map((one, index) => this.grades.watch(one, index, this)),
      });
    } catch (error) {
      this.grades.failures.push(toFailure(error, "task"));
    }
    if (result) await this.#letSpansEnd();
    running.delete(this);
    await send(this.#finished());
    return result;
  }

  async #task(task, item) {
    const owner = { trial: this, judge: false };
    const root = trace.getActiveSpan();
    if (root?.isRecording()) {
      this.#root = root;
      this.traceId = root.spanContext().traceId;
      own(root, owner);
    } else this.stepsMissing ??= NOT_TRACED;

    // Trials share one thread. Giving way on both sides keeps others' bookkeeping off this clock.
    await giveWay();
    if (closing()) await new Promise(() => {}); // the process is about to end
    if (job.case_timeout_s) await send({ type: "started", entry: this.#entry });
    try {
      const output = await this.#timed(() => scope.run(owner, () => task(item)));
      await giveWay();
      this.#output = toJson(output);
      return output;
    } finally {
      // A task may put its usage on the span that the SDK opened for it, whose type the SDK then resets.
      if (this.#root && hasUsage(root))
        this.spans.unshift({ span: root, judge: false, attributes: { ...root.attributes } });
      if (job.case_timeout_s) await send({ type: "returned", entry: this.#entry });
    }
  }

  async #timed(call) {
    const limitMs = Math.min((job.case_timeout_s ?? Infinity) * 1000, 2 ** 31 - 1);
    const aborted = new Promise((_, reject) => (this.abort = reject));
    const timer = job.case_timeout_s && setTimeout(() => this.abort(new CaseTimeout()), limitMs);
    this.#timing.start_ns = Date.now() * 1e6;
    const started = performance.now();
    try {
      const output = await Promise.race([aborted, (async () => call())()]);
      const tookMs = performance.now() - started;
      if (tookMs > limitMs) throw new CaseTimeout(); // it held the thread, so the timer could not ring
      this.#timing.latency_s = tookMs / 1000;
      return output;
    } finally {
      clearTimeout(timer);
      this.abort = undefined;
    }
  }

  /** LangChain's callbacks, for one, end their spans just after the call has returned. */
  async #letSpansEnd() {
    const open = () => this.spans.filter(({ span, judge }) => !judge && !span.ended);
    for (let waited = 0; open().length && waited < OPEN_SPAN_GRACE_MS; waited += 10) {
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
    if (open().some(({ span }) => callsModel(span))) this.stepsMissing ??= STILL_OPEN;
  }

  async #finished() {
    const root = this.#root;
    for (const span of [root, ...this.spans.map(({ span }) => span)]) if (span) disown(span);
    const { json, exact } = this.#output ?? {};
    return {
      type: "finished",
      entry: this.#entry,
      output: json,
      output_is_json: exact,
      masked: this.#output && masks.size ? [await maskJson(json)] : null,
      ...(await this.grades.masked()),
      spans: await Promise.all(this.spans.map(spanRecord).map(maskSpan)),
      ...this.#timing,
      steps_missing: this.stepsMissing,
      trace_id: this.traceId,
      observation_id: root?.spanContext().spanId,
      dataset_run_id: this.datasetRunId,
    };
  }
}
