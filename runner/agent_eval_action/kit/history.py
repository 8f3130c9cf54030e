"""A branch's runs in order of time, each judged against the one before."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from os import fspath
from pathlib import Path

import msgspec
import pandas as pd

from agent_eval_action.comparison.verdict import summarize
from agent_eval_action.errors import UserError
from agent_eval_action.kit import frames
from agent_eval_action.kit.runs import LoadedRun, Reference, load_run, read_summary
from agent_eval_action.pipeline.baseline import prices_for
from agent_eval_action.policy import Policy, load_policy
from agent_eval_action.record.file import RUN_FILE, RunLine
from agent_eval_action.summary import SUMMARY_FILE, Summary


@dataclass
class Point:
    """One run. Its summary compares it with the last complete run before it."""

    name: str  # its short commit, else its label
    summary: Summary
    breaches: dict[str, list[str]]  # the reasons, for each experiment that did not pass

    @property
    def reasons(self) -> list[str]:
        return [f"`{name}`: {reason}" for name, found in self.breaches.items() for reason in found]


@dataclass
class History:
    points: list[Point]  # oldest first
    drift: Summary | None  # the newest run against the oldest complete one

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each metric of each run."""
        return pd.concat(
            frames.metrics(point.summary).assign(run=point.name, created_at=point.summary.created_at)
            for point in self.points
        ).reset_index(drop=True)


def load_history(references: Sequence[Reference], *, config: Reference | None = None) -> History:
    """Folders are searched for runs at any depth. At most three runs are in memory at a time."""
    policy = load_policy(Path(config) if config else None)
    points = []
    oldest = previous = None
    for source in _in_order(references):
        run = source if isinstance(source, LoadedRun) else load_run(source, brief=True)
        record = run.record
        stored = _stored_summary(source)
        accepted = bool(stored and any(one.accepted for one in stored.experiments))
        if previous:  # a new price list is no shift in the agent
            prices_for(record, policy).price_run(previous)
        summary = summarize(record, previous, policy, accepted=accepted)
        # With no policy to hand, the verdict that the run got in its day is the best that we know.
        judged = stored if stored and policy == Policy() else summary
        breaches = {one.name: one.reasons for one in judged.experiments if one.status != "passed"}
        points.append(Point(record.git.commit[:7] if record.git else run.label, summary, breaches))
        if record.complete:
            oldest, previous = oldest or record, record
    drift = summarize(record, oldest, policy) if len(points) > 2 and oldest and oldest is not record else None
    return History(points, drift)


def _in_order(references: Sequence[Reference]) -> list[Path | LoadedRun]:
    """Oldest first, each run once, and no shards. Only a file's first line is read."""
    dated: dict[tuple[datetime, str], Path | LoadedRun] = {}
    for reference in map(fspath, references):
        for found in sorted(Path(reference).rglob(RUN_FILE)) if Path(reference).is_dir() else [reference]:
            source: Path | LoadedRun = Path(found)
            try:
                with Path(found).open("rb") as file:
                    run = msgspec.json.decode(file.readline(), type=RunLine).run
            except (OSError, msgspec.DecodeError):
                source = load_run(found, brief=True)  # a run in Langfuse, or an error that says what is wrong
                run = source.record
            if run.shard is None:
                dated.setdefault((run.created_at, run.id), source)
    if not dated:
        raise UserError(
            f"No {RUN_FILE} in {', '.join(map(fspath, references))} or below. "
            "Give a folder of runs, or download a branch's with `agent-eval history`."
        )
    return [dated[key] for key in sorted(dated)]


def _stored_summary(source: Path | LoadedRun) -> Summary | None:
    if isinstance(source, Path) and source.name == RUN_FILE and source.with_name(SUMMARY_FILE).exists():
        return read_summary(source.with_name(SUMMARY_FILE))
    return None
