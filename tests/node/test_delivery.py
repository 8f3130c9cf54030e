"""What reaches Langfuse."""

import time

import pytest

from tests.fakes.langfuse import experiment_id
from tests.node.projects import calls, run, script
from tests.support import write

pytestmark = pytest.mark.slow

SIMPLE = """
    const runEvaluators = [async ({ itemResults }) => ({ name: "count", value: itemResults.length })];
    const data = context.data ?? items(3);
    const result = await context.runExperiment({
      name: "x", data, task: echo, evaluators: [exact], runEvaluators,
    });
    console.log(await result.format({ includeItemResults: true }));
"""


def test_with_no_keys_nothing_is_requested(sdk, langfuse):
    picture = 'startObservation("see", { input: "data:image/png;base64,iVBORw0KGgo=" }).end();'
    prompt = 'await context.client.prompt.get("system", { fallback: "Be brief." });'
    script(picture + prompt + SIMPLE + "await context.client.shutdown();")
    assert run("gate.ts", expect=0, env={"LANGFUSE_BASE_URL": langfuse.url}).value("exact") == 1
    refused = run("gate.ts", "--dataset", "remote", expect=2, out="2")
    assert "there are no keys" in " ".join(refused.log.split())
    assert langfuse.requests == []


def test_a_langfuse_dataset_run_arrives_whole_with_our_scores(sdk, langfuse):
    dataset = langfuse.add_dataset("a/b", [{"input": n, "expected_output": n} for n in range(1, 4)])
    write("agent-eval.toml", '[checks.same]\nkind = "exact"')
    script(SIMPLE)
    ran = run("gate.ts", "--dataset", "a/b", expect=0, env=langfuse.env)
    run_id = experiment_id(dataset["id"], ran.experiment.run_name)
    assert (ran.experiment.dataset.name, ran.experiment.langfuse.experiment_id) == ("a/b", run_id)
    assert sorted(score["name"] for score in langfuse.scores) == ["count", *["exact"] * 3, *["same"] * 3]
    assert {score.get("traceId") or score["datasetRunId"] for score in langfuse.scores} == {
        run_id,
        *(trial.trace_id for trial in ran.trials),
    }
    assert len(langfuse.spans) == 3
    assert not ran.script.warnings
    assert "no dataset named `c`" in run("gate.ts", "--dataset", "c", expect=2, out="2", env=langfuse.env).log


def test_a_large_run_on_a_slow_server_loses_nothing(sdk, langfuse):
    langfuse.delay_s = 0.3
    script("""
        await context.runExperiment({
          name: "large",
          data: items(300).map(({ input }) => ({ input })),
          async task() { for (let n = 0; n < 24; n++) generate("call", 1); return "x".repeat(20000); },
          evaluators: [async () => ({ name: "long", value: 1, comment: "y".repeat(20000) })],
        });
    """)
    ran = run("gate.ts", expect=0, env=langfuse.env)
    assert (len(langfuse.spans), len(langfuse.scores), ran.value("tokens")) == (7500, 300, 24)
    assert len(langfuse.requests) < 50
    assert max(len(request.body) for request in langfuse.requests) < 4_500_000


@pytest.mark.parametrize(("key", "message"), [("sk-lf-mistaken", "refused the keys"), ("", "is not set")])
def test_wrong_keys_are_reported_before_any_call(newest_sdk, langfuse, key, message):
    script("await echo({ input: 9 });" + SIMPLE)
    ran = run("gate.ts", expect=2, env={**langfuse.env, "LANGFUSE_SECRET_KEY": key})
    assert message in ran.script.failure.message
    assert calls() == []


def test_retry_after_is_obeyed(sdk, langfuse):
    for path in ("traces", "scores", "ingestion"):
        langfuse.fail(path, 429, times=1, headers={"Retry-After": 1})
    answer, exports = langfuse.answer, []

    def timed(request):
        if "traces" in request.path:
            exports.append(time.monotonic())
        return answer(request)

    langfuse.answer = timed
    script(SIMPLE)
    ran = run("gate.ts", expect=0, env=langfuse.env)
    assert exports[1] - exports[0] > 0.99
    assert (len(langfuse.spans), sum(score["name"] == "exact" for score in langfuse.scores)) == (3, 3)
    assert not ran.script.warnings


def test_a_wait_that_is_too_long_is_not_cut_short(newest_sdk, langfuse):
    langfuse.fail("traces", 429, headers={"Retry-After": 3600})
    script(SIMPLE)
    assert "3 spans (HTTP 429)" in run("gate.ts", expect=0, env=langfuse.env).script.warnings[0]
    assert sum("traces" in request.path for request in langfuse.requests) == 1


def test_a_server_that_is_down_leaves_the_verdict_and_a_statement(sdk, langfuse):
    langfuse.fail("/", 503)
    script(SIMPLE)
    ran = run("gate.ts", expect=0, env=langfuse.env)
    [warning] = ran.script.warnings
    assert all(part in warning for part in ("3 spans", "scores", "HTTP 503"))
    assert ran.value("exact") == 1
