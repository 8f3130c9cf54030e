"""A support agent: a model and two tools in a LangGraph loop."""

import os

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

PROMPT = "You help customers with orders. Always look an order up first. Refund only damaged orders."
ORDERS = {"A1": "shipped, arrives on Friday", "B2": "delivered damaged"}


@tool
def lookup_order(order_id: str) -> str:
    """The status of an order."""
    return ORDERS.get(order_id, "no such order")


@tool
def refund_order(order_id: str) -> str:
    """Refund an order in full."""
    return f"refunded {order_id}"


def build_agent():
    tools = [lookup_order, refund_order]
    model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-4o-mini")).bind_tools(tools)

    def plan(state: MessagesState):
        return {"messages": [model.invoke([("system", PROMPT), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node(plan)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "plan")
    graph.add_conditional_edges("plan", tools_condition)
    graph.add_edge("tools", "plan")
    return graph.compile()
