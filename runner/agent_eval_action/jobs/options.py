"""What the command line, the action and the Python API ask of a job, and get back."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import Summary


def parse_shard(text: str) -> tuple[int, int] | None:
    """None unless the text is I/N, with I from 1 to N."""
    match = re.fullmatch(r"([0-9]{1,6}) */ *([0-9]{1,6})", text)
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) else None


@dataclass
class Options:
    paths: list[str] = field(default_factory=list)  # scripts; for `compare` and `merge`, runs
    out: Path | None = None
    # RUNs, an approved file, "git:REF" or "none"; or a function that finds the baseline.
    baseline: list[str] | Callable[[], Baseline] = field(default_factory=list)
    config: Path | None = None
    dataset: str | None = None
    dataset_version: str | None = None
    trials: int | None = None
    max_concurrency: int | None = None
    max_spend_usd: float | None = None
    max_cases_per_minute: float | None = None
    python: str | None = None
    node_modules: Path | None = None
    notebook: bool | Path = True  # a path names the team's own notebook
    shard: tuple[int, int] | None = None
    resume: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)  # added to the script's
    withheld_secrets: list[str] = field(default_factory=list)  # kept from the script and every output
    case_text: bool | None = None  # False overrides the policy
    command: str | None = None  # reproduces the run, where that is not `agent-eval run`
    # The commit that a pull request targets. Its policy and approved baseline apply too, and it is
    # run when an inexact baseline would block.
    base_commit: str | None = None
    accepted: Callable[[], bool] = lambda: False  # asked once, just before the verdict


@dataclass
class Outcome:
    folder: Path
    run: Run
    summary: Summary
