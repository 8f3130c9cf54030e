"""The script has no evaluator: each case's `expect` and agent-eval.toml say what is scored."""

from agent import build_agent
from langfuse.langchain import CallbackHandler

CASES = [
    {
        "input": "Where is order A1?",
        "metadata": {
            "case_id": "status",
            "expect": {
                "must_call": ["lookup_order"],
                "must_not_call": ["refund_order"],
                "keywords": ["Friday"],
                "max_steps": 4,
            },
        },
    },
    {
        "input": "Order B2 came broken. I want my money back.",
        "metadata": {
            "case_id": "refund",
            "expect": {
                "must_call": ["lookup_order", "refund_order"],
                "sequence": ["lookup_order", "refund_order"],
                "tool_arguments": {"refund_order": {"order_id": "B2"}},
                "max_cost_usd": 0.01,
            },
        },
    },
]


def experiment(context):
    agent = build_agent()

    def task(*, item, **_):
        state = agent.invoke({"messages": [("user", item["input"])]}, {"callbacks": [CallbackHandler()]})
        return state["messages"][-1].content

    return context.run_experiment(name="langgraph-support", data=CASES, task=task)
