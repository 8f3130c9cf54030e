"""What scripts do, and what the record makes of it."""

import json
from pathlib import Path

import pytest

from tests.node.projects import calls, run, script
from tests.support import write

pytestmark = pytest.mark.slow

BODY = """async (context: any) => {
  if (!(context instanceof RunnerContext)) throw new Error("another copy of the SDK");
  await new LangfuseClient().experiment.run({ name: "NAME", data: [{ input: 1 }], task: async () => 1 });
}"""
IMPORT = 'import { LangfuseClient, RunnerContext } from "@langfuse/client";\n'
REQUIRE = 'const { LangfuseClient, RunnerContext } = require("@langfuse/client");\n'
FORMS = {
    "named.ts": IMPORT + "export const experiment = BODY;",
    "default.ts": IMPORT + "export default BODY;",
    "object.ts": IMPORT + "export default { experiment: BODY };",
    "awaits.mts": IMPORT + "await 1; export default { experiment: BODY };",
    "module/default.ts": IMPORT + "export default BODY;",
    "syntax.js": IMPORT + "export const experiment = BODY;",
    "named.mjs": IMPORT + "export const experiment = BODY;",
    "object.cjs": REQUIRE + "module.exports = { experiment: BODY };",
    "default.cjs": REQUIRE + "if (require.main === module) process.exit(1); module.exports = BODY;",
}


def test_every_file_type_and_export_form_gets_the_one_sdk(sdk):
    write("evals/module/package.json", '{"type": "module"}')
    for name, text in FORMS.items():
        body = BODY.replace("NAME", name).replace(": any", ": any" if name.endswith("ts") else "")
        write(f"evals/{name}", text.replace("BODY", body))
    record = run("evals", expect=0).record
    assert {name: len(experiment.cases) for name, experiment in record.experiments.items()} == dict.fromkeys(
        FORMS, 1
    )


def test_every_crash_is_seen_and_odd_evaluators_work(sdk):
    script("""
        const judge = async ({ input }) => { if (input === 1) throw new RangeError("no judge"); };
        const bare = async () => 0.5;
        const sync = () => [{ name: "sync", value: 1 }, { name: "tone", value: "calm" }];
        const ratio = async ({ input }) => ({ name: "ratio", value: (input - 2) / (input - 2) });
        const total = async () => { throw new Error("no total"); };
        await context.runExperiment({
          name: "crashes",
          data: [...items(6), { id: "empty" }],
          async task({ input }) {
            if (input === 0) throw new TypeError("no answer");
            if (input === 3) try { process.exit(0); } catch {}
            if (input === 4) { Promise.reject(new SyntaxError("stray")); await sleep(5000); }
            return input;
          },
          evaluators: [exact, judge, bare, sync, ratio],
          runEvaluators: [total],
        });
    """)
    ran = run("gate.ts", expect=2)
    assert [[(one.stage, one.source, one.name) for one in trial.failures] for trial in ran.trials] == [
        [("task", "", "TypeError")],
        [("evaluator", "judge", "RangeError")],
        [("evaluator", "ratio", "RangeError")],
        [("task", "", "ProcessExit")],
        [("task", "", "SyntaxError")],
        [],
        [("task", "", "Error")],
    ]
    assert "gate.ts:" in ran.trials[0].failures[0].traceback
    assert "harness" not in ran.trials[0].failures[0].traceback
    assert [(one.stage, one.source) for one in ran.experiment.failures] == [("run_evaluator", "total")]
    assert {(one.name, one.kind) for one in ran.trials[5].scores} == {
        ("exact", "boolean"),
        ("sync", "numeric"),
        ("tone", "categorical"),
        ("ratio", "numeric"),
    }
    assert any("`bare` returned a bare number" in warning for warning in ran.script.warnings)


RUN = 'const result = await context.runExperiment({ name: "one", data: items(2), task: echo });\n'


@pytest.mark.parametrize(
    ("top", "thrown"),
    [
        (
            "class TooLow extends RegressionError {}",
            'new TooLow({ result, metric: "m", value: 1, threshold: 2 })',
        ),
        ("namespace Own { export class RegressionError extends Error {} }", 'new Own.RegressionError("low")'),
        ("", 'Object.assign(new Error("low"), { name: "RegressionError" })'),
    ],
)
def test_a_regression_error_is_known_by_name(newest_sdk, top, thrown):
    script(f"{RUN}throw {thrown};", top)
    regression = run("gate.ts", expect=1).script.regression
    figures = (regression.metric, regression.value, regression.threshold, regression.position)
    assert figures == (("m", 1, 2, 0) if "TooLow" in top else (None,) * 4)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("process.exit(0);", "process.exit(0)"),
        ("try { process.exit(1); } catch {}", "process.exit(1)"),
        ("process.exitCode = 1;", "process.exitCode"),
        ("await new Promise(() => {});", "nothing can settle"),
        ('throw "only text";', "only text"),
    ],
)
def test_other_endings_are_errors(newest_sdk, ending, message):
    script(RUN + ending)
    ran = run("gate.ts", expect=2)
    assert message in ran.script.failure.message
    assert len(ran.trials) == 2


def test_a_script_with_no_experiment_is_told_the_fix(newest_sdk):
    write("gate.ts", "export const helper = 1;")
    assert "exports no `experiment`" in run("gate.ts", expect=2).script.failure.message


def test_steps_cost_and_time_are_each_trials_own(sdk):
    script("""
        await context.runExperiment({
          name: "usage",
          data: items(20),
          async task({ input }) {
            await startActiveObservation("agent", async () => {
              await sleep(20 - input);
              generate("plan", input + 1);
            });
            return input;
          },
          evaluators: [async () => { generate("judge", 1000); await sleep(1500); }],
        });
    """)
    for index, trial in enumerate(run("gate.ts", expect=0).trials):
        assert [step.name for step in trial.steps] == ["agent", "plan"]
        assert [step.name for step in trial.judge_steps] == ["judge"]
        assert trial.tokens == index + 1
        assert trial.cost_usd == pytest.approx((index + 1) * 0.15e-6)
        assert trial.judge_cost_usd == pytest.approx(150e-6)
        assert 0 < trial.latency_s < 1.5


def test_usage_on_the_items_own_span_counts_and_an_open_span_is_unknown(sdk):
    script("""
        await context.runExperiment({
          name: "usage",
          data: items(2),
          async task({ input }) {
            updateActiveObservation(usage(7), { asType: "generation" });
            if (input) startObservation("stream", {}, { asType: "generation" });
            return input;
          },
        });
    """)
    closed, left_open = run("gate.ts", expect=0).trials
    assert (closed.tokens, left_open.tokens) == (7, None)
    assert "still open" in left_open.steps_missing


def test_calls_through_a_shared_queue_go_to_their_parent_or_make_cost_unknown(newest_sdk):
    top = """
        const jobs = [];
        setInterval(() => jobs.splice(0).forEach((job) => job()), 5);
        const queued = (job) => new Promise((done) => jobs.push(() => done(job())));
    """
    script(
        """
        async function task({ input }) {
          const parent = startObservation("agent");
          const child = () => parent.startObservation("plan", usage(3), { asType: "generation" }).end();
          await queued(input ? () => generate("plan", 3) : child);
          parent.end();
        }
        await context.runExperiment({ name: "queue", data: items(2), task, maxConcurrency: 1 });
        """,
        top,
    )
    with_parent, without = run("gate.ts", expect=0).trials
    assert (with_parent.tokens, without.tokens) == (3, None)
    assert "AsyncResource.bind" in without.steps_missing


def test_a_foreign_tracer_provider_leaves_scores_and_says_why_cost_is_unknown(sdk):
    top = """
        import { ProxyTracerProvider, trace } from "@opentelemetry/api";
        const tracer = new ProxyTracerProvider().getTracer("foreign");
        trace.setGlobalTracerProvider({ getTracer: () => tracer });
    """
    script(
        'await context.runExperiment({ name: "x", data: items(2), task: echo, evaluators: [exact] });', top
    )
    ran = run("gate.ts", expect=0)
    assert (ran.value("exact"), ran.value("cost_usd")) == (1, None)
    assert "tracer provider" in ran.trials[0].steps_missing


def test_scores_made_with_the_client_are_recorded(sdk):
    script("""
        const { score } = context.client;
        const result = await context.runExperiment({
          name: "scores",
          data: items(2),
          async task({ input }) {
            score.activeTrace({ id: `s${input}`, name: "own", value: 0 });
            score.activeTrace({ id: `s${input}`, name: "own", value: 1 });
            const span = startObservation("search", {}, { asType: "tool" });
            score.observation(span, { name: "relevant", value: 0.5 });
            span.end();
            return input;
          },
        });
        for (const { traceId, output } of result.itemResults) {
          score.create({ traceId, name: "late", value: output });
        }
        score.create({ datasetRunId: result.experimentId, name: "whole", value: 3 });
    """)
    ran = run("gate.ts", expect=0)
    assert [ran.value(name) for name in ("own", "relevant", "late", "whole")] == [1, 0.5, 0.5, 3]
    trial = ran.trials[0]
    assert [score.step for score in trial.scores if score.name == "relevant"] == [trial.steps[0].id]


def test_a_dataset_file_and_the_scripts_own_output_do_not_disturb_the_events(sdk):
    rows = [{"id": "a", "input": "line\u2028break 🙂" * 20_000, "expected_output": "x"}]
    write("items.json", json.dumps(rows))
    script(
        r"""
        await context.runExperiment({
          name: "noise",
          async task({ input }) {
            process.stdout.write('\x1e{"type": "finished", "entry"');
            execFileSync(process.execPath, ["-p", "'\\x1e' + 'x'.repeat(100)"], { stdio: "inherit" });
            const loop = { big: 10n, set: new Set([1]), cut: "🙂".slice(0, 1), length: input.length };
            return Object.assign(loop, { loop });
          },
          evaluators: [async ({ expectedOutput }) => ({ name: "expected", value: expectedOutput === "x" })],
        });
        setInterval(() => {}, 1000);
        """,
        'import { execFileSync } from "node:child_process";',
    )
    ran = run("gate.ts", "--dataset", "items.json", expect=0)
    [trial] = ran.trials
    assert trial.output == {"big": "10", "set": [1], "cut": "\ufffd", "length": 260_000, "loop": "<circular>"}
    assert not trial.output_faithful
    assert ran.value("expected") == 1


def test_masks_and_secrets_reach_no_file(sdk, langfuse):
    top = r"""
        import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
        const mask = async ({ data }) => data.replace(/\d{4}-\d{4}/g, "CARD");
        new NodeTracerProvider({ spanProcessors: [new LangfuseSpanProcessor({ mask })] }).register();
        const card = ["4242", "4242"].join("-");
    """
    script(
        """
        process.env.LATE_TOKEN = "late-" + "secret-value";
        const data = [0, 1].map((i) => ({ input: { card, i }, expectedOutput: card, metadata: { card } }));
        const result = await context.runExperiment({
          name: "masks",
          data,
          metadata: { card },
          async task({ input }) {
            const payment = { input, output: card, metadata: { name: card } };
            startObservation("pay", payment, { asType: "tool" }).end();
            generate("plan", 5);
            if (input.i) throw new Error(`declined ${card}`);
            return `${card} ${process.env.LATE_TOKEN}`;
          },
          evaluators: [async () => ({ name: "ok", value: 1, comment: card, metadata: { card } })],
        });
        throw new RegressionError({ result, message: card });
        """,
        top,
    )
    ran = run("gate.ts", expect=2, env=langfuse.env)
    written = ran.log + "".join(path.read_text(encoding="utf-8") for path in ran.folder.iterdir())
    assert "4242-4242" not in written
    assert "late-secret-value" not in written
    assert ran.trials[1].failures[0].message == "declined CARD"
    assert ran.trials[0].tokens == 5
    assert sum(span["name"] == "pay" for span in langfuse.spans) == 2


def test_a_preloaded_mask_that_hides_everything_leaves_the_cost(newest_sdk, langfuse):
    write(
        "instrumentation.mjs",
        """
        import { LangfuseSpanProcessor } from "@langfuse/otel";
        import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
        const spanProcessors = [new LangfuseSpanProcessor({ mask: () => "-" })];
        new NodeTracerProvider({ spanProcessors }).register();
        """,
    )
    script("""
        const data = [{ input: "private", metadata: { note: "private" } }];
        await context.runExperiment({ name: "x", data, task: async () => (generate("plan", 5), "private") });
    """)
    ran = run("gate.ts", expect=0, env={**langfuse.env, "NODE_OPTIONS": "--import ./instrumentation.mjs"})
    assert "private" not in (ran.folder / "run.jsonl").read_text(encoding="utf-8")
    assert (ran.value("tokens"), len(langfuse.spans)) == (5, 2)


def test_a_case_past_its_time_limit_fails_alone(sdk):
    write("agent-eval.toml", "case_timeout_s = 1")
    script("""
        const task = async (item) => (item.input === 1 ? new Promise(() => {}) : echo(item));
        await context.runExperiment({ name: "hang", data: items(3), task, maxConcurrency: 1 });
    """)
    ran = run("gate.ts", expect=2)
    assert [[one.name for one in trial.failures] for trial in ran.trials] == [[], ["CaseTimeout"], []]
    assert calls() == [0, 2]


def test_experiments_started_together_are_each_reported(newest_sdk):
    script("""
        const start = (n) => context.runExperiment({ name: `e${n}`, data: items(n), task: echo });
        await Promise.all([start(1), start(2)]);
    """)
    experiments = run("gate.ts", expect=0).record.experiments
    assert {name: len(one.cases) for name, one in experiments.items()} == {"e1": 1, "e2": 2}


def test_the_digests_follow_the_evaluators_and_imported_files(newest_sdk):
    digests = []
    for number, (answer, score) in enumerate([(1, 1), (2, 1), (2, 0)]):
        write("agent.mts", f"export const task = async () => {answer};")
        write("judge.mts", f'export const judge = async () => ({{ name: "s", value: {score} }});')
        top = 'import { task } from "./agent.mjs"; import { judge } from "./judge.mjs";'
        script(
            'await context.runExperiment({ name: "x", data: items(1), task, evaluators: [judge] });',
            top,
            "gate.mts",
        )
        experiment = run("gate.mts", expect=0, out=Path(str(number))).experiment
        digests.append((experiment.sources, experiment.evaluators))
    sources, evaluators = zip(*digests, strict=True)
    assert len(set(sources)) == 3
    assert evaluators[0] == evaluators[1] != evaluators[2]
