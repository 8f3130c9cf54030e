"""Recorded agent runs with all that they hold, and generated runs with long text."""

import json
import random
from itertools import accumulate

from agent_eval_action.model.runs import Score, Step, digest
from tests.support import make_run, recorded_rows, tool, trial


def whole_recorded_run(reference, name):
    """A run such as "tau2-airline/gpt-4.1". A model call's prompt is the conversation up to it."""
    rows, cases = recorded_rows(reference, name), {}
    for row in rows:
        steps = list(_recorded_steps(row["steps"]))
        tokens = sum(sum(step.usage.values()) for step in steps) or None
        usage = {"latency_s": row.get("seconds"), "cost_usd": row.get("cost") or None, "tokens": tokens}
        made = trial({"reward": row["reward"]}, output=row.get("answer"), steps=steps, **usage)
        cases.setdefault(row["id"], []).append(made)
    run = make_run(cases, name=name.split("/")[0], id=name)
    for row in rows:
        case = run.experiments[name.split("/")[0]].cases[row["id"]]
        case.input, case.metadata = row["input"], {"domain": row["id"].split("/")[0]}
        case.expected = row.get("expected_tools") or None
    return run


def _recorded_steps(recorded):
    messages, clock = [], 0
    for number, step in enumerate(recorded):
        timing = {"start_s": clock, "duration_s": step.get("seconds")}
        clock += step.get("seconds", 0)
        if step["kind"] == "tool":
            outcome = {"output": step.get("result"), "error": step.get("error")}
            yield tool(step["name"], step.get("arguments"), id=str(number), **outcome, **timing)
            messages.append({"role": "tool", "content": step.get("result") or step.get("error")})
        elif step["kind"] == "llm":
            prompt, reply = json.dumps(messages) if messages else None, step.get("text")
            usage = {"input": step["tokens_in"], "output": step["tokens_out"]} if "tokens_in" in step else {}
            said = [{"role": "assistant", "content": reply}] if reply else []
            output, cost = json.dumps(said[0]) if said else None, step.get("cost") or None
            yield Step(
                str(number), "model", "chat", input=prompt, output=output, usage=usage, **timing,
                reported_cost_usd=cost, cost_usd=cost,
            )  # fmt: skip
            messages += said
        elif step["kind"] == "user":
            messages.append({"role": "user", "content": step.get("text")})


class Prose:
    """Made-up words with the frequencies of a language, which compress a little worse than English."""

    def __init__(self, seed):
        letters = random.Random(0)
        sizes = [min(2 + rank.bit_length() // 2, 9) + letters.randrange(-1, 2) for rank in range(5_000)]
        words = ["".join(letters.choices("etaoinshrdlucmfwypvbgk", k=size)) for size in sizes]
        weights = list(accumulate(1 / (rank + 1) for rank in range(len(words))))
        self.chance = random.Random(seed)
        self._text = " ".join(self.chance.choices(words, cum_weights=weights, k=1_000_000))

    def __call__(self, characters):
        start = self.chance.randrange(len(self._text) - characters)
        return self._text[start : start + characters]


def long_run(cases, *, output=200, steps=0, step_text=60, failing=(), seed=0):
    """Outputs and steps differ with the seed, as two runs of a model do. Inputs and arguments do not."""
    prose, asked, made = Prose(seed + 1), Prose(0), {}
    for number in range(cases):
        good, chance, own = number not in failing, prose.chance, []
        for place in range(steps):
            fields = {"start_s": place, "duration_s": chance.random(), "output": prose(step_text)}
            if place % 2:
                name = f"tool_{place}" if good or place != 3 else "escalate"
                own.append(tool(name, {"order": digest([number, place])[:6]}, id=str(place), **fields))
            else:
                usage = {"input": chance.randrange(2_000), "output": chance.randrange(200)}
                own.append(Step(str(place), "model", "chat", model="small", usage=usage, **fields))
                own[-1].reported_cost_usd = own[-1].cost_usd = sum(usage.values()) / 1e6
        usage = {"latency_s": chance.uniform(1, 9), "cost_usd": sum(s.cost_usd or 0 for s in own) or None}
        answer = f"{prose(output)} ending-{seed}-{number}."
        made[f"case-{number}"] = one = trial({"accuracy": good}, output=answer, steps=own, **usage)
        one.scores.append(Score("judge", good, "boolean", prose(80), source="judge"))
    run = make_run(made, id=f"long-{seed}")
    for number, case in enumerate(run.experiments["support"].cases.values()):
        case.input, case.metadata = asked(120), {"topic": f"topic-{number % 7}"}
    return run
