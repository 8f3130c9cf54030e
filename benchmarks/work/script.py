"""The work, as a Langfuse script. Variables say how many cases, how slow, and how many spans."""

import asyncio
import os
import time

from langfuse import Evaluation, get_client

CASES, SECONDS, SPANS = int(os.environ["CASES"]), float(os.environ["SECONDS"]), int(os.environ["SPANS"])
TEXT = "lorem ipsum " * int(os.environ.get("WORDS", "4"))


def steps(question):
    for number in range(SPANS // 2):
        usage = {"input": 400 + number, "output": 40}
        model = {"model": "gpt-4o-mini", "usage_details": usage, "input": TEXT, "output": TEXT}
        get_client().start_observation(name="plan", as_type="generation", **model).end()
        get_client().start_observation(name=f"tool_{number}", as_type="tool", input={"q": question}).end()
    # One case in ten goes wrong where asked to.
    return "" if os.environ.get("WORSE") and question.endswith("7") else question.upper()


def sync_task(*, item, **_):
    time.sleep(SECONDS)
    return steps(item["input"])


async def async_task(*, item, **_):
    if SECONDS:
        await asyncio.sleep(SECONDS)
    return steps(item["input"])


def exact(*, output, expected_output, **_):
    return Evaluation(name="exact", value=output == expected_output)


def contains(*, output, **_):
    return Evaluation(name="contains", value="QUESTION" in output)


def length(*, output, **_):
    return Evaluation(name="length", value=len(output))


def experiment(context):
    return context.run_experiment(
        name="benchmark",
        data=[{"input": f"question {n}", "expected_output": f"QUESTION {n}"} for n in range(CASES)],
        task=async_task if os.environ["TASK"] == "async" else sync_task,
        evaluators=[exact, contains, length],
        max_concurrency=50,
    )


if __name__ == "__main__":  # the bare SDK, called as langfuse/experiment-action calls it
    from langfuse import RunnerContext

    assert len(experiment(RunnerContext(client=get_client())).item_results) == CASES
    get_client().flush()
