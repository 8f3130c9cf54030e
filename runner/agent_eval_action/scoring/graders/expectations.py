"""What a case asks of the agent, in `metadata.expect`."""

from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from agent_eval_action.errors import UserError
from agent_eval_action.model.runs import Case
from agent_eval_action.scoring.graders.matching import problem_with
from agent_eval_action.text import snake_case

EXPECTATIONS: dict[str, type] = {
    "must_call": list,
    "may_call": list,
    "must_not_call": list,
    "sequence": list,
    "tool_arguments": dict,
    "keywords": list,
    "max_steps": int,
    "max_tool_errors": int,
    "max_tokens": int,
    "max_cost_usd": float,
    "max_latency_s": float,
    "answer_equals": str,
    "answer_contains": str,
    "answer_regex": str,
    "answer_schema": dict,
}
# The expectations that are one of the four checks, and which.
ANSWER_CHECKS = {
    "answer_equals": "exact",
    "answer_contains": "contains",
    "answer_regex": "regex",
    "answer_schema": "json_schema",
}

_NAMES = (list[str], 'a list of tool names, such as ["search"]')
_WORD = Annotated[str, msgspec.Meta(pattern=r"\S")]
_LIMIT = (Annotated[float, msgspec.Meta(ge=0)], "a number, 0 or more")
_SHAPES: dict[str, tuple[Any, str]] = {
    **{name: _NAMES if kind is list else _LIMIT for name, kind in EXPECTATIONS.items() if kind is not str},
    "keywords": (list[_WORD | int | float], 'a list of words, such as ["refund"]'),
    "tool_arguments": (
        dict[str, dict[str, Any] | list[dict[str, Any]]],
        'arguments by tool name, such as {"search": {"query": "refund"}}',
    ),
}


def expectations_of(case: Case) -> dict[str, Any] | None:
    """None where the case has no `expect`, or uses that name for something of the script's own."""
    expect = case.metadata.get("expect")
    if not isinstance(expect, dict) or (expect and EXPECTATIONS.keys().isdisjoint(expect)):
        return None
    return {key: value for key, value in expect.items() if key in EXPECTATIONS and value is not None}


def validate_expectations(case: Case) -> None:
    expect = case.metadata.get("expect")
    if not isinstance(expect, dict):
        return
    for key, value in expect.items():
        where = f"Case `{case.id}`: `metadata.expect.{key}`"
        if key in EXPECTATIONS:
            if value is not None and (problem := _problem(key, value)):
                raise UserError(f"{where} {problem}.")
        # Alone, a near miss with a value of another shape is more likely a key of the script's own.
        elif (meant := _nearest(key)) and (expectations_of(case) or not _problem(meant, value)):
            raise UserError(f"{where} is not an expectation. Did you mean `{meant}`?")


def _problem(key: str, value: Any) -> str | None:
    if key in ANSWER_CHECKS:
        return problem_with(ANSWER_CHECKS[key], value)
    shape, description = _SHAPES[key]
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return f"must be {description}"
    return None


@lru_cache(maxsize=256)
def _nearest(key: str) -> str | None:
    spelling = snake_case(key)
    without_unit = {"max_cost": "max_cost_usd", "max_latency": "max_latency_s"}
    close = get_close_matches(spelling, EXPECTATIONS, n=1, cutoff=0.85)
    return close[0] if close else without_unit.get(spelling)
