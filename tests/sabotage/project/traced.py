"""The agent as a function, whose model calls and tools can be seen."""

import os

import bot
import httpx
from langfuse import get_client

MODEL = httpx.Client(base_url=os.environ["MODEL_URL"], verify=False)  # plain HTTP; certificates load slowly


def ask(body):
    with get_client().start_as_current_observation(name="llm", as_type="generation", model="gpt-4o") as call:
        completion = MODEL.post("/chat/completions", json=body).json()
        call.update(usage_details={"input": completion["usage"]["prompt_tokens"], "output": 0})
    return completion


def answer(question):
    reply = bot.respond(question, ask, os.getpid())
    for tool in reply["tools"]:
        get_client().start_observation(name=tool["name"], as_type="tool", input=tool["arguments"]).end()
    return reply["answer"]
