"""What each run spent, and on what."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose

from agent_eval_action.comparison.explanation.attribution import NO_MODEL, NOT_ITEMISED, OUTSIDE, Ledger
from agent_eval_action.errors import UserError, suggest
from agent_eval_action.kit.api import compare
from agent_eval_action.kit.loading import LoadedRun, Reference
from agent_eval_action.model.runs import Experiment
from agent_eval_action.model.summary import ExperimentSummary


@dataclass
class RunCost:
    """The cost, time and quality of one experiment of one run."""

    label: str
    experiment: Experiment
    summary: ExperimentSummary
    score: str | None  # the measure of quality, the same for every run

    @property
    def models(self) -> list[str]:
        trials = (trial for case in self.experiment.cases.values() for trial in case.trials)
        return sorted({step.model for trial in trials for step in trial.steps if step.model})

    def mean(self, metric: str | None) -> float | None:
        return self.summary.metrics[metric].value if metric in self.summary.metrics else None

    def parts(self, metric: str) -> dict[str, dict[str, float]]:
        """The mean `cost_usd` or `latency_s` of a case, split in several ways. Each adds up to the mean."""
        known = [
            [trial for trial in case.trials if not trial.crashed and getattr(trial, metric) is not None]
            for case in self.experiment.cases.values()
        ]
        ledger = Ledger(metric, sum(map(bool, known)))
        for trials in filter(None, known):
            ledger.add([trial.loaded() for trial in trials])
        if not ledger.total or self.mean(metric) is None:
            return {}
        splits = {"By step": (ledger.by_step(), OUTSIDE), "By model": (ledger.by_model(), NO_MODEL)}
        if metric == "cost_usd":
            splits["By token kind"] = (ledger.by_token_kind(), NOT_ITEMISED)
        for parts, rest in splits.values():
            if not isclose(itemised := sum(parts.values()), ledger.total):
                parts[rest] = parts.get(rest, 0) + ledger.total - itemised
        return {title: parts for title, (parts, _) in splits.items()}


def bills(
    runs: Sequence[LoadedRun],
    score: str | None = None,
    experiment: str | None = None,
    *,
    config: Reference | None = None,
) -> list[RunCost]:
    """The cost of each experiment of each run, or of the named one."""
    found = []
    for result in (compare(run, config=config) for run in runs):
        run = result.run
        wanted = run.experiment(experiment).name if experiment else None
        for summary in result.summary.experiments:
            if summary.name in run.record.experiments and wanted in (None, summary.name):
                alone = wanted or len(run.record.experiments) == 1
                named = summary.name if len(runs) == 1 else f"{run.label}: {summary.name}"
                label = run.label if alone else named
                found.append(RunCost(label, run.record.experiments[summary.name], summary, score))
    scores = [name for bill in found for name, m in bill.summary.metrics.items() if m.kind != "usage"]
    if score and score not in scores:
        raise UserError(f"No run has a numeric score `{score}`. {suggest(score, set(scores))}")
    for bill in found:
        bill.score = score or next(iter(scores), None)
    return found
