import json
from pathlib import Path

import pytest

from tests.fakes.model import FakeModel
from tests.support import agent_eval, read_summary, write

SCRIPT = """
from langfuse import get_client, observe

@observe(as_type="tool")
def find(city):
    return "Paris"

def task(*, item, **_):
    call = {"name": "plan", "as_type": "generation", "model": "own", "usage_details": {"input": 1_000_000}}
    with get_client().start_as_current_observation(**call):
        with open("calls", "a") as calls:
            calls.write("x")
        return find(item["input"])

def experiment(context):
    expect = {"must_call": ["find", "ask"]}
    item = {"input": "France", "expected_output": "Paris", "metadata": {"expect": expect}}
    context.run_experiment(name="capitals", data=[item], task=task)
"""
POLICY = """
[prices.own]
input = 2
output = 2
cache_read = 2

[judges.tone]
model = "own"
rubric = "Is it {}?"

[metrics.tone]
better = "higher"
deterministic = true
"""


def test_a_stricter_judge_is_not_read_as_a_worse_agent():
    write("eval.py", SCRIPT)
    with FakeModel(lambda body: json.dumps({"score": "polite" in str(body)})) as model:

        def run(*arguments, out):
            result = agent_eval(
                *arguments, "--out", out, "--no-notebook", env={"OPENAI_BASE_URL": model.base_url}
            )
            assert result.returncode == 0, result.stdout
            return read_summary(out)["experiments"][0]

        write("agent-eval.toml", POLICY.format("polite"))
        first = run("run", "eval.py", out="first")
        values = {name: first["metrics"][name]["value"] for name in ("tone", "tool_recall", "cost_usd")}
        assert values == {"tone": 1, "tool_recall": 0.5, "cost_usd": 2}
        assert first["judge_cost_usd"] == pytest.approx(0.0022)

        write("agent-eval.toml", POLICY.format("warm"))
        tone = run("score", "first", "--baseline", "first", out="second")["metrics"]["tone"]
    assert (tone["value"], tone["baseline"]) == (0, 0)
    assert Path("calls").read_text() == "x"
