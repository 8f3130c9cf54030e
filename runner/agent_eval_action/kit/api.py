"""Compare runs from Python."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from agent_eval_action.baselines.sources import comparable, described
from agent_eval_action.comparison.compare import summarize
from agent_eval_action.kit import frames, report
from agent_eval_action.kit.loading import LoadedRun, Reference, load_run, load_runs
from agent_eval_action.model.policy import load_policy
from agent_eval_action.model.summary import BaselineInfo, Status, Summary, read_summary

__all__ = ["Comparison", "LoadedRun", "compare", "load_comparison", "load_run", "load_runs"]


@dataclass
class Comparison:
    """A run, its baseline if it has one, and the verdict."""

    run: LoadedRun
    baseline: LoadedRun | None
    summary: Summary = field(repr=False)

    @property
    def status(self) -> Status:
        return self.summary.status

    @property
    def metrics(self) -> pd.DataFrame:
        return frames.metrics(self.summary)

    def _ipython_display_(self) -> None:
        for section in (report.verdict, report.metrics, report.explanation):
            section(self.summary)._ipython_display_()


def compare(
    run: LoadedRun | Reference,
    baseline: LoadedRun | Reference | None = None,
    *,
    config: Reference | None = None,
) -> Comparison:
    """Judge a run as `agent-eval compare` does, under `config` or the working directory's policy."""
    policy = load_policy(Path(config) if config else None)
    run = _loaded(run)
    if baseline is None:
        return Comparison(run, None, summarize(run.record, None, policy))
    baseline = _loaded(baseline, like=run)
    base = comparable(run.record, [baseline.record], policy)
    info = described(BaselineInfo("found", f"`{baseline.label}`"), base)
    return Comparison(run, LoadedRun(baseline.label, base), summarize(run.record, base, policy, info=info))


def load_comparison(
    run: Reference,
    baseline: Reference | None = None,
    summary: Reference | None = None,
    *,
    config: Reference | None = None,
) -> Comparison:
    """A comparison with the verdict stored in `summary`. Without one, it is judged afresh."""
    if summary is None:
        return compare(run, baseline, config=config)
    stored = read_summary(Path(summary))
    return Comparison(_loaded(run), _loaded(baseline) if baseline else None, stored)


def _loaded(run: LoadedRun | Reference, like: LoadedRun | None = None) -> LoadedRun:
    return run if isinstance(run, LoadedRun) else load_run(run, brief=True, like=like)
