"""The twelve kinds of break, each with a topic of cases and a metric of its own, and the model that acts them."""

import json
from typing import NamedTuple

RIGHT = {"answer": "red green blue", "tools": ["lookup"]}


class Topic(NamedTuple):
    cases: int
    harmed: range
    metric: str
    expect: dict
    reply: dict | str | None = None  # what a broken prompt makes the model say


ONE, ALL = range(1), range(8)
TOPICS = {
    "few_wrong": Topic(4, range(2), "answer_equals", {"answer_equals": RIGHT["answer"]}, {"answer": "grey"}),
    "all_wrong": Topic(8, ALL, "answer_contains", {"answer_contains": "red"}, {"answer": "grey"}),
    "vanishing": Topic(2, ONE, "answer_regex", {"answer_regex": "red"}, {"answer": ""}),
    "evaluator_crash": Topic(2, ONE, "second_word", {}, {"answer": "grey"}),
    "tolerated_crash": Topic(2, ONE, "tool_sequence", {"sequence": ["lookup"]}, "no JSON"),
    "graded_fall": Topic(
        3, ONE, "keyword_hit", {"keywords": RIGHT["answer"].split()}, {"answer": "red green"}
    ),
    "forbidden_tool": Topic(2, ONE, "no_forbidden_tools", {"must_not_call": ["erase"]}, {"tools": ["erase"]}),
    "dropped_tool": Topic(2, ONE, "tool_recall", {"must_call": ["lookup"]}, {"tools": []}),
    "runaway_cost": Topic(2, ONE, "cost_usd", {"max_tool_errors": 0}, {}),
    "variable": Topic(2, range(2), "tool_arguments", {"tool_arguments": {"lookup": {"region": "eu"}}}),
    # Its last four cases fail after any of the first four, and pass alone.
    "leak": Topic(8, range(4, 8), "max_steps", {"max_steps": 2}),
}
# A new release of the library spoils the answers of `all_wrong`.
BREAKS = {**TOPICS, "dependency": TOPICS["all_wrong"]}


def harmed_cases(kind):
    topic = "all_wrong" if kind == "dependency" else kind
    return {f"{topic}-{number}" for number in BREAKS[kind].harmed}


def dataset(scripted):
    """A script's evaluators score the first and third topic themselves, so that a score can vanish."""
    rows = (
        {
            "id": f"{name}-{number}",
            "input": f"{name} {number}",
            "metadata": {"expect": topic.expect}
            if topic.expect and not (scripted and name in ("few_wrong", "vanishing"))
            else {},
        }
        for name, topic in TOPICS.items()
        if scripted or topic.expect
        for number in range(topic.cases)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def rules(scripted):
    """Every metric is gated with the defaults. Crashes are tolerated, so that only their harm can show them."""
    return "max_error_rate = 0.5\n" + "".join(
        f'metrics.{topic.metric}.better = "{"lower" if topic.metric == "cost_usd" else "higher"}"\n'
        for topic in TOPICS.values()
        if scripted or topic.expect
    )


def model_reply(body):
    prompt, question = (message["content"] for message in body["messages"])
    name, number = question.split()
    broken = prompt == "broken" and int(number) in TOPICS[name].harmed
    change = TOPICS[name].reply if broken else {}
    message = {
        "role": "assistant",
        "content": change if isinstance(change, str) else json.dumps(RIGHT | change),
    }
    tokens = 20_000 if broken and name == "runaway_cost" else 1000
    usage = {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return 200, {
        "id": "1",
        "object": "chat.completion",
        "model": "gpt-4o",
        "choices": [choice],
        "usage": usage,
    }
