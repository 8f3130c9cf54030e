"""Secrets, masked text and withheld text reach no output."""

import json

import pytest

from tests.conformance.harnesses import run
from tests.scripting import CALL_USD, everything_written
from tests.support import write

PRIVATE = "ada@example.com"
PYTHON_EVERYWHERE = """
    from opentelemetry import trace
    text = os.environ["PLAIN"]

    def task(*, item, **more):
        call_model(input=[{"role": "user", "content": text}], output=text)
        with get_client().start_as_current_observation(name="find", as_type="tool", input={"q": text}, metadata={"name": text}) as span:
            span.update(level="ERROR", status_message=text)
        attributes = {"openinference.span.kind": "TOOL", "tool.name": "other", "input.value": text, "output.value": text}
        trace.get_tracer("vendor").start_span("other", attributes=attributes).end()
        if item["input"][0] == 1:
            raise ValueError(text)
        return {"answer": f"write to {text}"}

    def judge(**more):
        return [
            Evaluation(name="ok", value=1, comment=text, metadata={"saw": text}),
            Evaluation(name="remark", value=text, data_type="TEXT"),
        ]

    metadata = {"customer": text, "expect": {"keywords": [text, "absent"]}}
    data = [{"input": [n, text], "expected_output": text, "metadata": metadata} for n in range(2)]
    result = context.run_experiment(name="x", data=data, task=task, evaluators=[judge], run_evaluators=[judge], metadata={"by": "bob@example.com"})
    raise RegressionError(result=result, message=text)
"""
NODE_EVERYWHERE = """
    const text = process.env.PLAIN;
    async function task({ input }) {
      callModel(1000, { input: [{ role: "user", content: text }], output: text });
      const found = { input: { q: text }, metadata: { name: text }, level: "ERROR", statusMessage: text };
      startObservation("find", found, { asType: "tool" }).end();
      const attributes = { "openinference.span.kind": "TOOL", "tool.name": "other", "input.value": text, "output.value": text };
      trace.getTracer("vendor").startSpan("other", { attributes }).end();
      return input[0] === 1 ? raise(new Error(text)) : { answer: `write to ${text}` };
    }
    const judge = async () => [
      { name: "ok", value: 1, comment: text, metadata: { saw: text } },
      { name: "remark", value: text, dataType: "TEXT" },
    ];
    const metadata = { customer: text, expect: { keywords: [text, "absent"] } };
    const data = [0, 1].map((n) => ({ input: [n, text], expectedOutput: text, metadata }));
    const result = await context.runExperiment({ name: "x", data, task, evaluators: [judge], runEvaluators: [judge], metadata: { by: "bob@example.com" } });
    throw new RegressionError({ result, message: text });
"""
PYTHON_MASK = r"""
import json, re
Langfuse(mask=lambda data, **more: json.loads(re.sub(r"\w+@example\.com", "<email>", json.dumps(data))))
"""
NODE_MASK = r"""
const processor = new LangfuseSpanProcessor({ mask: async ({ data }) => data.replace(/\w+@example\.com/g, "<email>") });
"""
REGISTER = "new NodeTracerProvider({ spanProcessors: [processor] }).register();"


def assert_hidden_yet_measured(harness, *arguments):
    ran = harness.run(*arguments, expect=2, env={"PLAIN": PRIVATE})
    assert PRIVATE not in everything_written(ran.folder)
    assert ran.script.regression and ran.summary["errored"] == 1
    assert ran.value("keyword_hit") == 0.5 and ran.value("cost_usd") == pytest.approx(CALL_USD)
    assert not ran.trials[0].output_faithful
    return ran


def test_a_secret_that_the_script_loads_is_removed(harness):
    harness.script(
        PYTHON_EVERYWHERE,
        NODE_EVERYWHERE,
        'os.environ.update(VENDOR_API_KEY=os.environ["PLAIN"], DB_PASSWORD="langfuse")',
        'Object.assign(process.env, { VENDOR_API_KEY: process.env.PLAIN, DB_PASSWORD: "langfuse" });',
    )
    assert_hidden_yet_measured(harness)


def test_a_secret_that_a_task_sets_is_removed(harness):
    harness.script(
        """
        def task(*, item, **more):
            os.environ["VENDOR_API_KEY"] = "sk-" + "late" * 3
            return os.environ["VENDOR_API_KEY"]

        context.run_experiment(name="x", data=items(1), task=task)
        """,
        'await context.runExperiment({ name: "x", data: items(1), task: () => (process.env.VENDOR_API_KEY = "sk-" + "late".repeat(3)) });',
    )
    assert harness.run(expect=0, env={"VENDOR_API_KEY": ""}).trials[0].output == "[secret]"


def test_the_scripts_mask_covers_what_the_sdk_leaves_out(harness, maybe_langfuse):
    """Offline, the Node script does not even register the processor that has the mask."""
    harness.script(
        PYTHON_EVERYWHERE, NODE_EVERYWHERE, PYTHON_MASK, NODE_MASK + REGISTER * bool(maybe_langfuse)
    )
    ran = assert_hidden_yet_measured(harness)
    assert ran.trials[1].failures[0].message == "<email>" and ran.experiment.metadata == {"by": "<email>"}
    if maybe_langfuse:
        calls = [span for span in maybe_langfuse.spans if span["name"] == "llm"]
        assert len(calls) == 2 and "<email>" in json.dumps(calls)


def test_one_setting_withholds_all_case_text(harness):
    harness.script(PYTHON_EVERYWHERE, NODE_EVERYWHERE)
    shown = harness.run(expect=2, out="shown", env={"PLAIN": PRIVATE})
    assert PRIVATE in everything_written(shown.folder)
    write("agent-eval.toml", "case_text = false")
    assert_hidden_yet_measured(harness, "--baseline", "shown")


def test_a_masked_step_is_neither_taken_for_a_repeat_nor_failed_by_a_check(harness):
    harness.script(
        """
        def task(*, item, **more):
            for to in ("a@example.com", "b@example.com"):
                get_client().start_observation(name="send", as_type="tool", input={"to": to}, output=to).end()

        context.run_experiment(name="x", data=[{"input": 1, "metadata": {"expect": {"must_call": ["send"]}}}], task=task)
        """,
        """
        const send = (to) => startObservation("send", { input: { to }, output: to }, { asType: "tool" }).end();
        const data = [{ input: 1, metadata: { expect: { must_call: ["send"] } } }];
        await context.runExperiment({ name: "x", data, task: () => ["a@example.com", "b@example.com"].forEach(send) });
        """,
        PYTHON_MASK,
        NODE_MASK + REGISTER,
    )
    assert harness.run(expect=0).value("no_redundant_calls") == 1
    write("agent-eval.toml", '[checks.found]\nkind = "contains"\nvalue = "@"\nsteps = { name = "send" }')
    ran = harness.run(expect=2, out="checked")
    assert not ran.summary["has_regression"] and "A mask changed" in ran.summary["crashes"][0]["error"]


def test_checks_see_a_secret_and_nothing_written_or_scored_again_does(harness):
    rules = """
        [checks.leaks]
        kind = "regex"
        value = "madeup[0-9]"
        [checks.step_leaks]
        kind = "contains"
        value = "madeup1"
        steps = { type = "tool" }
        [checks.same]
        kind = "exact"
    """
    write("agent-eval.toml", rules)
    harness.script(
        """
        url = lambda n: f"db://app:madeup{n}@127.0.0.1"
        def task(*, item, **more):
            get_client().start_observation(name="find", as_type="tool", output=url(1)).end()
            return url(1)
        context.run_experiment(name="x", data=[{"input": url(n), "expected_output": url(n)} for n in (1, 2)], task=task)
        """,
        """
        const url = (n) => `db://app:madeup${n}@127.0.0.1`;
        const task = async () => (startObservation("find", { output: url(1) }, { asType: "tool" }).end(), url(1));
        await context.runExperiment({ name: "x", data: [1, 2].map((n) => ({ input: url(n), expectedOutput: url(n) })), task });
        """,
    )
    for ran in (harness.run(expect=0), run("out", command="score", out="again", expect=0)):
        assert [ran.value(name) for name in ("leaks", "step_leaks", "same")] == [1, 1, 0.5]
        assert ran.trials[0].output == "db://app:[secret]@127.0.0.1"
        assert "madeup" not in everything_written(ran.folder) + ran.log


def test_a_key_that_is_loaded_and_printed_while_the_script_loads_stays_out_of_the_log(harness):
    harness.script(
        'context.run_experiment(name="x", data=items(1), task=echo, evaluators=[exact]); print("the end", end="")',
        'await context.runExperiment({ name: "x", data: items(1), task: echo, evaluators: [exact] }); process.stdout.write("the end");',
        'os.environ["SHOP_KEY"] = "made-up-value"; print("key:", os.environ["SHOP_KEY"]); time.sleep(0.2)',
        'process.env.SHOP_KEY = "made-up-value"; console.log("key:", process.env.SHOP_KEY);',
    )
    log = harness.run(expect=0).log
    assert "key: [secret]" in log and "the end" in log
