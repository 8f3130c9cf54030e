"""One agent, written with each client library and no tracing: it looks an order up and answers.

Each case is one way to call a model, named by its library first.
"""

import asyncio
import json
from functools import partial

import agents
import anthropic
import boto3
import litellm
import openai
import pydantic_ai
from google import genai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

agents.set_tracing_disabled(True)
litellm.telemetry = False

GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"
ON_BEDROCK = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
METADATA = {"expect": {"must_call": ["lookup_order"]}}
QUESTION = "Where is order A1?"
ASKED = [{"role": "user", "content": QUESTION}]


def lookup_order(order_id: str) -> str:
    """The status of an order."""
    return "shipped"


async def resolved(value):
    return await value if hasattr(value, "__await__") else value


async def events_of(stream):
    stream = await resolved(stream)
    return [one async for one in stream] if hasattr(stream, "__aiter__") else list(stream)


async def chat(create, stream, model=GPT):
    async def ask(messages):
        if not stream:
            return (await resolved(create(model=model, messages=messages))).choices[0].message
        chunks = await events_of(
            create(model=model, messages=messages, stream=True, stream_options={"include_usage": True})
        )
        return litellm.stream_chunk_builder([chunk.model_dump() for chunk in chunks]).choices[0].message

    (call,) = (await ask(ASKED)).tool_calls
    result = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": lookup_order(**json.loads(call.function.arguments)),
    }
    return (await ask([*ASKED, {"role": "assistant", "tool_calls": [call.model_dump()]}, result])).content


async def responses(client, stream):
    async def ask(**request):
        reply = client().responses.create(model=GPT, stream=stream, **request)
        return (await events_of(reply))[-1].response if stream else await resolved(reply)

    (call,) = (await ask(input=QUESTION)).output
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": lookup_order(**json.loads(call.arguments)),
    }
    return (await ask(input=[*ASKED, call, result])).output_text


def with_result(use):
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": lookup_order(**use["input"])}
    return [*ASKED, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


async def messages(client, stream):
    async def ask(conversation):
        request = {"model": CLAUDE, "max_tokens": 100, "messages": conversation}
        if not stream:
            return await resolved(client().messages.create(**request))
        if client is anthropic.Anthropic:
            with client().messages.stream(**request) as events:
                return events.get_final_message()
        async with client().messages.stream(**request) as events:
            return await events.get_final_message()

    (use,) = (await ask(ASKED)).content
    return (await ask(with_result(use.model_dump(exclude_none=True)))).content[0].text


async def gemini(awaited, stream):
    client = genai.Client()
    models = (client.aio if awaited else client).models

    async def ask(contents):
        if stream:
            return await events_of(models.generate_content_stream(model=GEMINI, contents=contents))
        return [await resolved(models.generate_content(model=GEMINI, contents=contents))]

    (reply,) = await ask(QUESTION)
    (call,) = reply.function_calls
    result = genai.types.Part.from_function_response(
        name=call.name, response={"result": lookup_order(**call.args)}
    )
    conversation = [QUESTION, reply.candidates[0].content, genai.types.Content(role="user", parts=[result])]
    return "".join(one.text for one in await ask(conversation))


async def converse(stream):
    client = boto3.client("bedrock-runtime")

    def ask(conversation):
        if not stream:
            return client.converse(modelId=ON_BEDROCK, messages=conversation)["output"]["message"]["content"][
                0
            ]
        events = list(client.converse_stream(modelId=ON_BEDROCK, messages=conversation)["stream"])
        deltas = [one["contentBlockDelta"]["delta"] for one in events if "contentBlockDelta" in one]
        if "text" in deltas[0]:
            return {"text": "".join(one["text"] for one in deltas)}
        arguments = json.loads("".join(one["toolUse"]["input"] for one in deltas))
        return {"toolUse": {**events[1]["contentBlockStart"]["start"]["toolUse"], "input": arguments}}

    asked = {"role": "user", "content": [{"text": QUESTION}]}
    use = ask([asked])["toolUse"]
    result = {
        "toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": lookup_order(**use["input"])}]}
    }
    return ask(
        [asked, {"role": "assistant", "content": [{"toolUse": use}]}, {"role": "user", "content": [result]}]
    )["text"]


async def invoke(stream):
    client = boto3.client("bedrock-runtime")

    def ask(conversation):
        request = {"modelId": ON_BEDROCK, "body": json.dumps({"max_tokens": 100, "messages": conversation})}
        if not stream:
            return json.load(client.invoke_model(**request)["body"])["content"][0]
        events = [
            json.loads(one["chunk"]["bytes"])
            for one in client.invoke_model_with_response_stream(**request)["body"]
        ]
        text = "".join(one["delta"].get("text") or one["delta"]["partial_json"] for one in events[2:-3])
        block = events[1]["content_block"]
        return block | ({"text": text} if "text" in block else {"input": json.loads(text)})

    return ask(with_result(ask(ASKED)))["text"]


async def agents_sdk(stream):
    agent = agents.Agent(name="desk", model=GPT, tools=[agents.function_tool(lookup_order)])
    if not stream:
        return (await agents.Runner.run(agent, QUESTION)).final_output
    result = agents.Runner.run_streamed(agent, QUESTION)
    await events_of(result.stream_events())
    return result.final_output


async def pydantic(model, stream):
    agent = pydantic_ai.Agent(model, tools=[lookup_order])
    if not stream:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return await result.get_output()


async def langgraph(method, stream):
    agent = create_agent(ChatOpenAI(model=GPT, streaming=stream, stream_usage=True), [lookup_order])
    return (await resolved(getattr(agent, method)({"messages": ASKED})))["messages"][-1].content


WAYS = {
    "openai chat": lambda stream: chat(openai.OpenAI().chat.completions.create, stream),
    "openai chat async": lambda stream: chat(openai.AsyncOpenAI().chat.completions.create, stream),
    "openai responses": partial(responses, openai.OpenAI),
    "openai responses async": partial(responses, openai.AsyncOpenAI),
    "anthropic": partial(messages, anthropic.Anthropic),
    "anthropic async": partial(messages, anthropic.AsyncAnthropic),
    "google-genai": partial(gemini, False),
    "google-genai async": partial(gemini, True),
    "boto3 converse": converse,
    "boto3 invoke": invoke,
    "litellm": partial(chat, litellm.completion),
    "litellm async": partial(chat, litellm.acompletion),
    "agents": agents_sdk,
    "pydantic-ai": partial(pydantic, f"openai-chat:{GPT}"),
    "langgraph": partial(langgraph, "invoke"),
    "langgraph async": partial(langgraph, "ainvoke"),
}


async def task(*, item, **_):
    way, stream = item["input"]
    return await WAYS[way](stream)


async def embed(**_):
    await asyncio.to_thread(openai.OpenAI().embeddings.create, model="text-embedding-3-small", input=QUESTION)
    return []


def experiment(context):
    data = [
        {"id": way + " streamed" * stream, "input": [way, stream], "metadata": METADATA}
        for way in WAYS
        for stream in (False, True)
    ]
    context.run_experiment(name="untraced", data=data, task=task, evaluators=[embed])
