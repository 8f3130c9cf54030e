"""Real agent frameworks, through the command, against a scripted model server."""

import shutil
from pathlib import Path

import pytest

from agent_eval_action.model.run_file import read_run
from tests.fakes.model import FakeModel, calls_then
from tests.support import ROOT, agent_eval, read_summary

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "langgraph"


@pytest.fixture(scope="module")
def python(environment):
    others = ("pydantic-ai-slim[openai]", "openinference-instrumentation-openai")
    return environment("frameworks", "-r", EXAMPLE / "requirements.txt", *others)


def run(script, python, reply, out):
    with FakeModel(reply) as model:
        keys = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "not-a-real-key"}
        arguments = ("--python", python, "--out", out, "--no-notebook", "--baseline", "none")
        return agent_eval("run", script, *arguments, env=keys, timeout=400)


def test_every_framework_gives_the_same_steps_tokens_and_cost(python):
    script = shutil.copy(Path(__file__).parent / "scripts/frameworks.py", ".")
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
