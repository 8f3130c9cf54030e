"""Pieces that the gate's sentences share."""

from collections.abc import Collection
from itertools import islice

MAX_NAMES = 5
NAME_CHARACTERS = 100


def listed(names: Collection[str]) -> str:
    """`a`, `b`, `c` and 12 more."""
    shown = ", ".join(f"`{cut(name, NAME_CHARACTERS)}`" for name in islice(names, MAX_NAMES))
    return f"{shown} and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else shown


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
