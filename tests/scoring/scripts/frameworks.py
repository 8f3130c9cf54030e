"""One agent, written with each framework: it looks an order up and answers."""

import json

from langfuse import observe

MODEL = "gpt-4o-mini"
QUESTION = [{"role": "user", "content": "Where is order A1?"}]
EXPECT = {
    "must_call": ["lookup_order"],
    "tool_arguments": {"lookup_order": {"order_id": "A1"}},
    "max_steps": 3,
}


def lookup_order(order_id: str) -> str:
    """The status of an order."""
    return "shipped"


observed_lookup = observe(as_type="tool")(lookup_order)


def openai_loop(client):
    messages = list(QUESTION)
    while (
        reply := client.chat.completions.create(model=MODEL, messages=messages).choices[0].message
    ).tool_calls:
        call = reply.tool_calls[0]
        result = observed_lookup(**json.loads(call.function.arguments))
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return reply.content


def langgraph_tasks(tool=lookup_order, **options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langfuse.langchain import CallbackHandler

    def arguments():
        return {"messages": QUESTION}, {"callbacks": [CallbackHandler()]}

    agent = create_agent(ChatOpenAI(model=MODEL, **options), [tool])

    async def awaited(**_):
        return (await agent.ainvoke(*arguments()))["messages"][-1].content

    return lambda **_: agent.invoke(*arguments())["messages"][-1].content, awaited


def pydantic_task():
    from pydantic_ai import Agent

    Agent.instrument_all()
    agent = Agent(f"openai-chat:{MODEL}", tools=[lookup_order])

    async def task(**_):
        return (await agent.run(QUESTION[0]["content"])).output

    return task


def tasks():
    """Importing `langfuse.openai` patches OpenAI for good, so from there on every call is seen twice."""
    yield from zip(("langgraph", "langgraph async"), langgraph_tasks(), strict=True)
    yield "langgraph streaming", langgraph_tasks(streaming=True, stream_usage=True)[0]
    yield "pydantic-ai", pydantic_task()

    import openai
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    yield "openinference", lambda **_: openai_loop(openai.OpenAI())
    yield "pydantic-ai and openinference", pydantic_task()
    yield from zip(
        ("langgraph and openinference", "langgraph and openinference async"), langgraph_tasks(), strict=True
    )
    OpenAIInstrumentor().uninstrument()

    from langfuse.openai import OpenAI

    yield "langfuse.openai", lambda **_: openai_loop(OpenAI())
    yield "pydantic-ai and langfuse.openai", pydantic_task()
    yield from zip(("wrapped twice", "wrapped twice async"), langgraph_tasks(observed_lookup), strict=True)


def experiment(context):
    for name, task in tasks():
        context.run_experiment(name=name, data=[{"input": "A1", "metadata": {"expect": EXPECT}}], task=task)
