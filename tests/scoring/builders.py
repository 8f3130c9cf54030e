import json
from datetime import UTC, datetime

from agent_eval_action.model.events import Span
from agent_eval_action.model.policy import parse_policy
from agent_eval_action.model.runs import Case, Step, Trial
from agent_eval_action.scoring.graders.checks import check
from agent_eval_action.scoring.pricing import Prices
from agent_eval_action.scoring.steps.reading import read_steps

AT = datetime(2027, 1, 1, 12, tzinfo=UTC)


def policy(text=""):
    return parse_policy(text.encode(), "agent-eval.toml")


def observation(name, kind="span", parent=None, during=(0, 1), id=None, **fields):
    """A span as the Langfuse SDK records it."""
    keys = {"model": "model.name", "usage": "usage_details", "cost": "cost_details"}
    attributes = {
        f"langfuse.observation.{keys.get(key, key)}": value if isinstance(value, str) else json.dumps(value)
        for key, value in {"type": kind, **fields}.items()
    }
    start, end = (int(seconds * 1e9) for seconds in during)
    return Span(id or name, name, start, end, parent, "langfuse-sdk", attributes)


def generation(name, tokens=(1000, 100), **fields):
    usage = {"usage": {"input": tokens[0], "output": tokens[1]}} if tokens else {}
    return observation(name, "generation", **{"model": "gpt-4o-mini", **usage, **fields})


def model_step(model="gpt-4o-mini", reported=None, **usage):
    return Step("call", "model", "call", model=model, usage=usage, reported_cost_usd=reported)


def priced(*steps, prices=None, **fields):
    trial = Trial(steps=list(steps), **fields)
    Prices(prices or {}, AT).price(trial)
    return trial


def traced(*spans, output=None):
    agent, judge = read_steps(list(spans), 0, output)
    return priced(*agent, judge_steps=judge, output=output)


def grade(expect, trial, rules="", **case):
    metadata = {} if expect is None else {"expect": expect}
    return check(Case("one", metadata=metadata, **case), trial, policy(rules))


def values(expect, trial, rules="", **case):
    return {score.name: score.value for score in grade(expect, trial, rules, **case).scores}
