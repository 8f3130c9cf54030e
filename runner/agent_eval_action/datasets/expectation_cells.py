"""Expectations as people type them: `search, book` is a list of two, and `0,25` is a number."""

import math
import re
import unicodedata
from typing import Any

from agent_eval_action.scoring.graders.expectations import EXPECTATIONS

# The comma of 1,000 separates nothing.
BETWEEN_WORDS = re.compile(r"(?<!\d),|,(?!\d{3}\b)|[;|\n，、；]")
BETWEEN_TOOLS = re.compile(r"[,;|\n，、；>→]|->")
MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def expectation_of(name: str, value: Any) -> Any:
    kind = EXPECTATIONS[name]
    if kind is list:
        return _names(name, value)
    if kind in (int, float):
        return _number(name, value, whole=kind is int)
    if kind is dict and not isinstance(value, dict):
        raise ValueError(f"`{name}` must be a JSON object, with double quotes, and is {_shown(value)}.")
    return value


def _names(name: str, value: Any) -> list[str]:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        parts = (BETWEEN_WORDS if name == "keywords" else BETWEEN_TOOLS).split(value)
        value = [part.strip() for part in parts if part.strip()]
    elif type(value) in (int, float):
        value = [value]
    if not isinstance(value, list) or any(type(one) not in (str, int, float) for one in value):
        raise ValueError(f'`{name}` must be a list, as in `a, b` or `["a", "b"]`, and is {_shown(value)}.')
    names = [str(one) for one in value]
    if name != "keywords" and any(one.isdigit() for one in names):
        raise ValueError(f"`{name}` takes tool names, and is {_shown(value)}. Rename a column of your own.")
    return names


def _number(name: str, value: Any, whole: bool) -> float:
    text = unicodedata.normalize("NFKC", str(value)).strip()
    grouped = MAY_BE_THOUSANDS.fullmatch(text)
    if isinstance(value, str) and grouped and (whole or grouped[1] == ","):
        raise ValueError(
            f"`{name}` is {text}, where `{grouped[1]}` may mark thousands or decimals. "
            f"Write {text.replace(grouped[1], '')} or {float(text.replace(',', '.')):g}."
        )
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (whole and not number.is_integer()):
        raise ValueError(
            f"`{name}` must be a {'whole ' if whole else ''}number, 0 or more, with no unit, "
            f"and is {_shown(value)}. Leave it blank for no limit."
        )
    return int(number) if whole else number


def _shown(value: Any) -> str:
    return repr(value)[:60]
