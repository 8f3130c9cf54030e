"""The text of steps and answers."""

import ast
from typing import Any

import msgspec

from agent_eval_action.model.runs import as_text, digest
from agent_eval_action.text import without_middle

MAX_RESULT_CHARACTERS = 50_000  # what checks and judges read: arguments, results and model replies
MAX_CONTEXT_CHARACTERS = 8_000  # prompts and chain state, which repeat the whole conversation
CUT = " […cut by agent-eval…] "


def cut(text: str, limit: int) -> str:
    return without_middle(text, limit, CUT)


def parsed(value: Any) -> Any:
    """The value that JSON text stands for. Anything else is returned as it is."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def answer_of(output: Any) -> Any:
    return output["answer"] if isinstance(output, dict) and "answer" in output else output


def read_arguments(value: Any) -> tuple[str, str]:
    """A tool's arguments as text and as a digest, alike whichever framework recorded them."""
    arguments = parsed(value)
    if isinstance(arguments, str) and arguments.startswith("{"):
        arguments = _python_literal(arguments)
    # `@observe` records every call in this envelope.
    if isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
        arguments = arguments["kwargs"]
    return cut(as_text(arguments), MAX_RESULT_CHARACTERS), digest(arguments)


def _python_literal(text: str) -> Any:
    """Langfuse's LangChain handler in SDK 4.6 records `str(arguments)`."""
    if len(text) > MAX_RESULT_CHARACTERS:
        return text
    try:
        return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
