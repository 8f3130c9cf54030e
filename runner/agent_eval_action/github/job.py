"""Talking to the job that we run in: its log, outputs and summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from uuid import uuid4

from agent_eval_action.github.context import variable


def annotate(level: Literal["error", "warning", "notice"], message: str) -> None:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level} title=agent-eval::{escaped}", flush=True)


@contextmanager
def plain_log() -> Iterator[None]:
    """Nothing printed in here is taken for a workflow command."""
    token = uuid4().hex
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def set_outputs(**outputs: object) -> None:
    """Set the step's outputs. A later value replaces an earlier one."""
    for name, value in outputs.items():
        text = str(value).lower() if isinstance(value, bool) else value
        delimiter = uuid4().hex
        _append("GITHUB_OUTPUT", f"{name}<<{delimiter}\n{text}\n{delimiter}\n")


def add_to_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", f"{markdown}\n\n")


def _append(name: str, text: str) -> None:
    if path := variable(name):
        with Path(path).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
