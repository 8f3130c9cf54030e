"""What reaches Langfuse, on good days and bad."""

import json
import re
import time

import pytest

from tests.fakes.langfuse import FakeLangfuse
from tests.scripting import CALL_USD, calls, only, script

SMALL = """
    def task(*, item, **more):
        log("called"), call_model()
        return item["input"]

    def experiment(context):
        context.run_experiment(name="x", data=items(5), task=task, evaluators=[exact])
"""


def model_spans(server):
    return [span for span in server.spans if span["name"] == "llm"]


@pytest.mark.slow
def test_no_span_is_lost_to_a_slow_server(run):
    script("""
        def experiment(context):
            task = lambda item: [call_model() for _ in range(24)]
            context.run_experiment(name="x", data=items(300), task=task, evaluators=[exact])
    """)
    with FakeLangfuse(delay_s=1.5) as server:
        outcome = run(environment=server.env)
    assert len({span["span_id"] for span in model_spans(server)}) == 300 * 24
    assert len(server.scores) == 300
    assert abs(only(outcome).metrics["cost_usd"].value - 24 * CALL_USD) < 1e-9


def test_large_spans_are_split_under_the_servers_limit(run, langfuse):
    script("""
        def experiment(context):
            context.run_experiment(name="x", data=items(8), task=lambda item: call_model(input=os.urandom(450_000).hex()))
    """)
    run()
    assert len(model_spans(langfuse)) == 8
    assert max(len(request.body) for request in langfuse.requests) <= 4_000_000


def test_wrong_keys_are_reported_before_any_agent_call(run, langfuse):
    script(SMALL)
    summary = only(run(environment={"LANGFUSE_SECRET_KEY": "sk-lf-wrong"}))
    assert summary.status == "error" and "refused the keys" in summary.reasons[0]
    assert calls() == []


def test_retry_after_is_obeyed(run, langfuse):
    script(SMALL)
    arrivals, answer = [], langfuse.answer
    langfuse.answer = lambda request: (arrivals.append((request.path, time.monotonic())), answer(request))[1]
    for path in ("traces", "scores", "ingestion"):
        langfuse.fail(path, 429, times=1, headers={"Retry-After": 2})
    outcome = run()
    first, second = [when for path, when in arrivals if path.endswith("traces")][:2]
    assert second - first >= 2
    assert len(model_spans(langfuse)) == len(langfuse.scores) == 5
    assert outcome.run.scripts["eval.py"].warnings == []


def test_an_outage_leaves_the_verdict_and_says_what_was_not_delivered(run, langfuse):
    script(SMALL)
    langfuse.fail("/api/", 503)
    outcome = run()
    assert only(outcome).status == "passed" and only(outcome).metrics["cost_usd"].scored == 5
    comment = (outcome.folder / "comment.md").read_text(encoding="utf-8")
    assert all(part in comment for part in ("did not receive", "5 scores", "spans", "503"))
    assert len(langfuse.requests) <= 12


def test_built_in_metrics_are_written_back_and_runs_stay_apart(run, langfuse):
    langfuse.add_dataset(
        "qa", [{"id": "a", "input": "hi", "metadata": {"expect": {"keywords": ["hi", "bye"]}}}]
    )
    script("""
        def experiment(context):
            context.run_experiment(name="x", task=lambda item: item.input)
    """)
    first = run(dataset="qa")
    second = run(dataset="qa", baseline=[str(first.folder)])
    written = [score for score in langfuse.scores if score["name"] == "keyword_hit"]
    traces = [o.run.experiments["x"].cases["a"].trials[0].trace_id for o in (first, second)]
    assert [(score["value"], score["traceId"]) for score in written] == [(0.5, trace) for trace in traces]
    ids = [o.run.experiments["x"].langfuse.experiment_id for o in (first, second)]
    assert ids[0] != ids[1] and all(one in json.dumps(langfuse.spans) for one in ids)
    assert re.search(f"(baseline|runs)={ids[0]}&(c|runs)={ids[1]}$", only(second).langfuse_url)
