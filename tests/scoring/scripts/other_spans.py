"""The same agent under the tracing of Google ADK, Strands, OpenLLMetry and smolagents."""

import smolagents
import strands
from google.adk.agents import Agent as AdkAgent
from google.adk.runners import InMemoryRunner
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from opentelemetry.instrumentation.langchain import LangchainInstrumentor

METADATA = {"expect": {"must_call": ["lookup_order"]}}
QUESTION = "Where is order A1?"


def lookup_order(order_id: str) -> str:
    """The status of an order.

    Args:
        order_id: which order
    """
    return "shipped"


async def adk():
    agent = AdkAgent(name="desk", model="gemini-2.5-flash", tools=[lookup_order])
    await InMemoryRunner(agent).run_debug(QUESTION, quiet=True)


async def strands_agent():
    model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    await strands.Agent(model, tools=[strands.tool(lookup_order)], callback_handler=None).invoke_async(
        QUESTION
    )


async def openllmetry():
    LangchainInstrumentor().instrument()
    create_agent(ChatOpenAI(model="gpt-4o-mini"), [lookup_order]).invoke({"messages": [("user", QUESTION)]})


async def smolagents_tool():
    SmolagentsInstrumentor().instrument()
    return smolagents.tool(lookup_order)(order_id="A1", sanitize_inputs_outputs=True)


WAYS = {"adk": adk, "strands": strands_agent, "openllmetry": openllmetry, "smolagents": smolagents_tool}


def experiment(context):
    data = [{"id": way, "input": way, "metadata": METADATA} for way in WAYS]
    context.run_experiment(
        name="spans", data=data, task=lambda *, item, **_: WAYS[item["input"]](), max_concurrency=1
    )
