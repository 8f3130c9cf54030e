"""An agent of five tools that calls its model twice a case. Run by itself, it uses the bare SDK."""

import json
import os

from langfuse import Evaluation, RunnerContext, get_client
from openai import AsyncOpenAI

PROMPT = "Answer with the tool's value."
FACTORS = {"tool_0": 1, "tool_1": 2, "tool_2": 3, "tool_3": 4, "tool_4": 5}
UNITS = dict.fromkeys(FACTORS, "m")
TOOLS = [{"type": "function", "function": {"name": name}} for name in FACTORS]
client = AsyncOpenAI()


async def ask(messages):
    reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
    return reply.choices[0].message


async def task(*, item, **_):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": str(item["input"])}]
    message = await ask(messages)
    [call] = message.tool_calls
    name = call.function.name
    result = json.dumps({"value": item["input"] * FACTORS[name], "unit": UNITS[name]})
    messages += [
        message.model_dump(exclude_none=True),
        {"role": "tool", "tool_call_id": call.id, "content": result},
    ]
    return (await ask(messages)).content


def right(*, output, expected_output, **_):
    return Evaluation(name="right", value=output == expected_output)


def experiment(context):
    numbers = range(1, int(os.environ["CASES"]) + 1)
    return context.run_experiment(
        name="tools",
        data=[{"input": number, "expected_output": str(number * (number % 5 + 1))} for number in numbers],
        task=task,
        evaluators=[right],
        max_concurrency=int(os.environ["CONCURRENCY"]),
    )


if __name__ == "__main__":
    experiment(RunnerContext(client=get_client()))
