"""One budget covers the agent, the base and the judges."""

import pytest

from tests.fakes.model import FakeModel
from tests.scripting import CALL_USD, calls, commit, only, run, script
from tests.support import agent_eval, read_summary, write

JUDGE = '[judges.tone]\nmodel = "dear"\nrubric = "Is it {}?"\n[metrics.tone]\nbetter = "higher"\n[prices.dear]\ninput = 1000\n'


@pytest.fixture(autouse=True)
def agent():
    script("""
        def task(*, item, **more):
            log(item["input"]), call_model()
            return item["input"]

        def experiment(context):
            context.run_experiment(name="x", data=items(20), task=task, evaluators=[exact])
    """)


@pytest.fixture
def judge(monkeypatch):
    """Each verdict costs a dollar."""
    with FakeModel(lambda body: '{"score": true}', {"prompt_tokens": 1000, "completion_tokens": 0}) as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.base_url)
        yield fake


def test_a_run_of_the_base_is_counted_and_capped():
    write("agent-eval.toml", '[metrics.exact]\nbetter = "higher"')
    commit()
    summary = run(baseline=["git:HEAD"]).summary
    assert (summary.spent.model_calls, summary.spent.cost_usd) == (40, pytest.approx(40 * CALL_USD))
    assert "This command spent $0.10" in " ".join(summary.experiments[0].notes)
    assert run(baseline=["git:HEAD"], max_spend_usd=24.5 * CALL_USD).summary.status == "error"
    assert len(calls()) == 40 + 25


def test_slow_judges_cannot_run_past_the_cap(judge):
    write("agent-eval.toml", JUDGE.format("polite"))
    outcome = run(max_spend_usd=2.5)
    assert only(outcome).incomplete and len(judge.requests) == len(calls()) == 3


def test_judging_a_baseline_again_is_counted_and_capped(judge):
    before = run().folder
    write("agent-eval.toml", JUDGE.format("polite"))
    script("""
        def experiment(context):
            task = lambda *, item, **more: call_model() or f"new {item['input']}"
            context.run_experiment(name="x", data=items(20), task=task)
    """)
    summary = run(baseline=[str(before)], max_spend_usd=23).summary
    assert (summary.status, summary.baseline.state, len(judge.requests)) == ("error", "unavailable", 23)
    assert "spend cap" in summary.baseline.source
    spent = run(baseline=[str(before)]).summary.spent
    assert (spent.model_calls, spent.reused_calls, round(spent.cost_usd)) == (20 + 17, 23, 17)


def test_score_keeps_to_the_cap(judge):
    before = run().folder
    write("agent-eval.toml", "max_spend_usd = 2\n" + JUDGE.format("polite"))
    done = agent_eval("score", before, "--no-notebook")
    assert (done.returncode, len(judge.requests)) == (2, 2) and "spend cap" in done.stdout
    write("agent-eval.toml", JUDGE.format("polite"))
    assert agent_eval("score", before, "--no-notebook", "--out", "out").returncode == 0
    assert read_summary("out")["spent"] == {"model_calls": 18, "reused_calls": 2, "cost_usd": 18}
    assert "from out." in agent_eval("approve").stdout


def test_a_cap_with_an_unknown_cost_names_the_cause():
    script("def experiment(context): context.run_experiment(name='x', data=items(3), task=echo)")
    outcome = run(max_spend_usd=1)
    assert "no model call was recorded" in " ".join(only(outcome).reasons)
    assert (outcome.summary.spent.model_calls, outcome.summary.spent.cost_usd) == (None, None)


def test_cached_verdicts_do_not_make_the_rest_look_free(judge):
    before = run().folder
    write("agent-eval.toml", "max_spend_usd = 2\n" + JUDGE.format("polite"))
    assert [agent_eval("score", before, "--no-notebook").returncode for _ in range(2)] == [2, 2]
    assert len(judge.requests) == 4


def test_an_evaluators_unpriced_model_makes_the_spend_unknown():
    script("""
        def experiment(context):
            task, grade = lambda **_: call_model(), lambda **_: call_model("mine") or []
            context.run_experiment(name="x", data=items(3), task=task, evaluators=[grade])
    """)
    assert run().summary.spent.cost_usd is None
    assert "no price for `mine`" in " ".join(only(run(max_spend_usd=1)).reasons)


def test_one_cheap_case_does_not_start_all_the_dear_ones():
    script("""
        async def task(*, item, **more):
            await asyncio.sleep(0.1)
            call_model(tokens=50_000 if item["input"] else 1000)

        def experiment(context):
            context.run_experiment(name="x", data=items(30), task=task, max_concurrency=20)
    """)
    assert run(max_spend_usd=100 * CALL_USD).summary.spent.cost_usd == pytest.approx(101 * CALL_USD)
