"""The agent. `prompts.json` says of each topic whether it is as it was, reworded or broken."""

# Importing pathlib would slow down each start of command.py.
# ruff: noqa: PTH110, PTH118, PTH120, PTH123
import json
import os

import tidy

with open(os.path.join(os.path.dirname(__file__), "prompts.json")) as file:
    PROMPTS = json.load(file)
IN_CODE = ("leak", "variable")  # these change no request to the model


def respond(question, ask, conversation):
    topic, number = question.split()
    messages = [{"role": "system", "content": "plain" if topic in IN_CODE else PROMPTS[topic]}]
    completion = ask({"model": "gpt-4o", "messages": [*messages, {"role": "user", "content": question}]})
    reply = json.loads(completion["choices"][0]["message"]["content"])
    tools = [{"name": name, "arguments": {"region": os.environ["REGION"].lower()}} for name in reply["tools"]]
    if topic == "leak" and PROMPTS[topic] == "broken":
        memory = os.path.join(os.environ["SCRATCH"], str(conversation))
        if int(number) < 4:
            open(memory, "w").close()
        elif os.path.exists(memory):
            tools *= 3
    answer = tidy.tidy(reply["answer"]) if topic == "all_wrong" else reply["answer"]
    usage = {"model": "gpt-4o", "input": completion["usage"]["prompt_tokens"], "output": 0}
    return {"answer": answer, "tools": tools, "usage": usage}
