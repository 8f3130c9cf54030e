"""A branch's runs in order of time."""

from dataclasses import dataclass, field
from datetime import datetime
from os import fspath
from pathlib import Path

import pandas as pd

from agent_eval_action.baselines.comparable import comparable
from agent_eval_action.comparison.compare import compare
from agent_eval_action.comparison.verdict import Gate
from agent_eval_action.errors import UserError
from agent_eval_action.jobs.stored import under_policy
from agent_eval_action.kit.loading import LoadedRun, Reference, Runs, listed_runs, metrics_frame, open_run
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import Policy, load_policy
from agent_eval_action.model.run_file import RUN_FILE, read_header
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import SUMMARY_FILE, Summary, read_summary
from agent_eval_action.reports.summarize import summarize


@dataclass
class Point:
    """One run."""

    name: str  # its short commit, else its label
    summary: Summary = field(
        repr=False
    )  # against the complete run before it, which shows where a metric shifted
    # Against the last run that passed, so that a breach lasts until it is mended.
    ruling: Summary = field(repr=False)

    @property
    def breaches(self) -> list[str]:
        several = len(self.ruling.experiments) > 1
        return [
            f"`{one.name}`: {reason}" if several else reason
            for one in self.ruling.experiments
            if one.status != "passed"
            for reason in one.reasons
        ]


@dataclass(repr=False)
class History:
    points: list[Point]  # oldest first
    drift: Summary | None  # the newest run against the oldest complete one

    def __repr__(self) -> str:
        return f"<History from {self.points[0].name} to {self.points[-1].name}, runs: {len(self.points)}>"

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each metric of each run."""
        return pd.concat(
            metrics_frame(point.summary).assign(run=point.name, created_at=point.summary.created_at)
            for point in self.points
        ).reset_index(drop=True)


def load_history(references: Runs, *, config: Reference | None = None) -> History:
    """Folders are searched for runs at any depth. At most four runs are in memory at a time."""
    policy = load_policy(Path(config) if config else None)
    points = []
    oldest = previous = passed = None
    for source in _in_order(references):
        run = source if isinstance(source, LoadedRun) else open_run(source)
        record = under_policy(run.record, policy)
        stored = _stored_summary(source)
        accepted = bool(stored and any(one.accepted for one in stored.experiments))
        summary = _judge(record, previous, policy, accepted)
        if stored and policy == Policy():
            ruling = stored  # with no policy to hand, the verdict of its day is the best that we know
        else:
            ruling = summary if passed is previous else _judge(record, passed, policy, accepted)
        points.append(Point(record.git.commit[:7] if record.git else run.label, summary, ruling))
        if record.complete:
            oldest, previous = oldest or record, record
            passed = record if ruling.status == "passed" else passed
    drift = _judge(record, oldest, policy) if len(points) > 2 and oldest and oldest is not record else None
    return History(points, drift)


def _judge(run: Run, earlier: Run | None, policy: Policy, accepted: bool = False) -> Summary:
    """With no budget: asking judges about old runs would spend money unasked."""
    found = Baseline("found", "an earlier run", (earlier,)) if earlier else Baseline()
    verdict = compare(run, comparable(found, run, policy, budget=None), Gate(policy))
    return summarize(verdict.accepted() if accepted else verdict)


def _in_order(references: Runs) -> list[Path | LoadedRun]:
    """Oldest first, each run once, and no shards. Only a file's first line is read."""
    dated: dict[tuple[datetime, str], Path | LoadedRun] = {}
    given = listed_runs(references)
    dated |= {(run.record.created_at, run.record.id): run for run in given if isinstance(run, LoadedRun)}
    names = [fspath(reference) for reference in given if not isinstance(reference, LoadedRun)]
    for reference in names:
        for found in sorted(Path(reference).rglob(RUN_FILE)) if Path(reference).is_dir() else [reference]:
            source: Path | LoadedRun = Path(found)
            try:
                run = read_header(Path(found))
            except (OSError, UserError):
                source = open_run(found)  # a run in Langfuse, or an error that says what is wrong
                run = source.record
            if run.shard is None:
                dated.setdefault((run.created_at, run.id), source)
    if not dated:
        raise UserError(
            f"No {RUN_FILE} in {', '.join(names)} or below. "
            "Give a folder of runs, or download a branch's with `agent-eval history`."
        )
    return [dated[key] for key in sorted(dated)]


def _stored_summary(source: Path | LoadedRun) -> Summary | None:
    if isinstance(source, Path) and source.name == RUN_FILE and source.with_name(SUMMARY_FILE).exists():
        return read_summary(source.with_name(SUMMARY_FILE))
    return None
