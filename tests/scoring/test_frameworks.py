"""Real agent frameworks, through the command, against a scripted model server."""

import shutil
from pathlib import Path

import pytest

from agent_eval_action.model.run_file import read_run
from tests.fakes.model import FakeModel, calls_then
from tests.fakes.providers import FakeProviders
from tests.support import ROOT, agent_eval, read_summary

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "langgraph"
SCRIPTS = Path(__file__).parent / "scripts"
LIBRARIES = (
    *("anthropic", "boto3", "google-genai", "litellm", "openai"),
    *("google-adk", "openai-agents", "pydantic-ai-slim[openai]", "smolagents", "strands-agents"),
    *("openinference-instrumentation-openai", "openinference-instrumentation-smolagents"),
    "opentelemetry-instrumentation-langchain",
)
# Two calls of 600 new, 400 cached and 100 output tokens, at each provider's dollars per million.
COSTS = {
    "anthropic": 2 * (600 * 1 + 400 * 0.1 + 100 * 5) / 1e6,
    "boto3": 2 * (600 * 1.1 + 400 * 0.11 + 100 * 5.5) / 1e6,
    "google-genai": 2 * (600 * 0.3 + 400 * 0.03 + 100 * 2.5) / 1e6,
    "openai": 2 * (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6,
}


@pytest.fixture(scope="module")
def python(environment):
    return environment("frameworks", "-r", EXAMPLE / "requirements.txt", *LIBRARIES)


def run(script, python, reply, out):
    with FakeModel(reply) as model:
        keys = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "not-a-real-key"}
        arguments = ("--python", python, "--out", out, "--no-notebook", "--baseline", "none")
        return agent_eval("run", script, *arguments, env=keys, timeout=400)


def trials_of(script, python, server, out="out", *options):
    """Each case's trial, by id. Call it again with the same server for a second run."""
    arguments = ("--python", python, "--out", out, "--no-notebook", *(options or ("--baseline", "none")))
    result = agent_eval(
        "run", shutil.copy(SCRIPTS / script, "."), *arguments, env=server.variables, timeout=400
    )
    assert result.returncode == 0, result.stdout
    (experiment,) = read_run(Path(out)).experiments.values()
    return {name: case.trials[0] for name, case in experiment.cases.items()}


def calls_of(trial):
    calls = (step for step in trial.steps if step.kind in ("model", "tool"))
    return [
        "model" if step.kind == "model" else (step.name, step.input, "shipped" in step.output)
        for step in calls
    ]


LOOKUP = ("lookup_order", '{"order_id":"A1"}', True)


def test_each_client_gives_tokens_cost_and_tool_calls_with_no_tracing_and_reuses_them(python):
    with FakeProviders() as server:
        trials = trials_of("untraced.py", python, server, "first", "--baseline", "none", "--reuse")
        assert len(trials) == 32
        assert len(server.requests) == 3 * len(trials)
        server.requests.clear()
        again = trials_of("untraced.py", python, server, "second", "--baseline", "first", "--reuse")
    assert {name: (one.reused_calls, one.live_calls, one.draw) for name, one in again.items()} == {
        name: (3, 0, one.draw) for name, one in trials.items()
    }
    # A probe for each of seven endpoints, and another where a sync call could not wait for one.
    assert 7 <= len(server.requests) == read_summary("second")["spent"]["model_calls"] <= 12
    for name, trial in [*trials.items(), *again.items()]:
        cost = COSTS.get(name.split()[0], COSTS["openai"])
        assert (calls_of(trial), trial.tokens) == (["model", LOOKUP, "model"], 2200), name
        assert (trial.cost_usd, trial.judge_cost_usd) == pytest.approx((cost, 1000 * 0.02 / 1e6)), name
        assert trial.output == trial.steps[-1].output == "It has shipped.", name


def test_the_spans_of_adk_strands_openllmetry_and_smolagents(python):
    with FakeProviders() as server:
        trials = trials_of("other_spans.py", python, server)
    assert calls_of(trials.pop("smolagents")) == [LOOKUP]
    for name, provider in {"adk": "google-genai", "strands": "boto3", "openllmetry": "openai"}.items():
        trial = trials[name]
        assert (calls_of(trial), trial.tokens) == (["model", LOOKUP, "model"], 2200), name
        assert trial.cost_usd == pytest.approx(COSTS[provider]), name
        assert not any(step.id.startswith("wire:") for step in trial.steps), name
    assert [step.output for one in trials.values() for step in one.steps if step.kind == "tool"][1:] == [
        "shipped"
    ] * 2


def test_every_framework_gives_the_same_steps_tokens_and_cost(python):
    script = shutil.copy(SCRIPTS / "frameworks.py", ".")
    result = run(script, python, calls_then([("lookup_order", {"order_id": "A1"})], "It has shipped."), "out")
    assert result.returncode == 0, result.stdout
    found = {}
    for name, experiment in read_run(Path("out")).experiments.items():
        ((trial,),) = (case.trials for case in experiment.cases.values())
        calls = [step.name if step.kind == "tool" else step.model for step in trial.steps]
        calls = [
            call for call, step in zip(calls, trial.steps, strict=True) if step.kind in ("model", "tool")
        ]
        found[name] = (calls, trial.tokens, trial.cost_usd, set(trial.numbers().values()))
    # Two calls, each of 600 new, 400 cached and 100 output tokens.
    expected = (["gpt-4o-mini", "lookup_order", "gpt-4o-mini"], 2200, pytest.approx(0.00036), {1})
    assert len(found) == 12
    assert found == dict.fromkeys(found, expected)


def test_the_langgraph_example_passes_and_catches_a_skipped_lookup(python):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    status = calls_then([("lookup_order", {"order_id": "A1"})], "It arrives on Friday.")
    lookup, refund = ((name, {"order_id": "B2"}) for name in ("lookup_order", "refund_order"))

    def model(*calls):
        return lambda body: (status if "A1" in str(body["messages"]) else calls_then(calls, "Refunded."))(
            body
        )

    result = run("experiment.py", python, model(lookup, refund), "careful")
    assert result.returncode == 0, result.stdout
    result = run("experiment.py", python, model(refund), "hasty")
    assert result.returncode == 1, result.stdout
    assert read_summary("hasty")["experiments"][0]["metrics"]["tool_recall"]["value"] == 0.75
