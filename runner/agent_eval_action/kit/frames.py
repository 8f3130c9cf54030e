"""Runs and summaries as tidy DataFrames. Unknown is NaN, never zero."""

from collections.abc import Iterator

import pandas as pd

from agent_eval_action.comparison.pairing import ScoreTable
from agent_eval_action.model.runs import USAGE_METRICS, Case, Experiment, Run, Step, Trial, as_text
from agent_eval_action.model.summary import Summary
from agent_eval_action.text import shortened

KEY = ["experiment", "case", "trial"]


def _each_trial(run: Run) -> Iterator[tuple[tuple[str, str, int], Case, Trial]]:
    for experiment in run.experiments.values():
        for case in experiment.cases.values():
            for trial in case.trials:
                yield (experiment.name, case.id, trial.index), case, trial


def _frame(rows: list[tuple[object, ...]], columns: list[str], numeric: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(numeric, float))


def trials(run: Run) -> pd.DataFrame:
    """One row for each call of the agent."""
    usage = [*USAGE_METRICS, "judge_cost_usd"]
    rows: list[tuple[object, ...]] = [
        (
            *key,
            *map(as_text, (case.input, case.expected, trial.output)),
            trial.crashed,
            "; ".join(f"{failure.name}: {failure.message}" for failure in trial.failures) or None,
            *(getattr(trial, name) for name in usage),
        )
        for key, case, trial in _each_trial(run)
    ]
    return _frame(rows, [*KEY, "input", "expected", "output", "crashed", "error", *usage], usage)


def scores(run: Run) -> pd.DataFrame:
    """One row for each score. Numbers and booleans are in `value`, categories and text in `label`."""
    rows: list[tuple[object, ...]] = [
        (
            *(*key, score.name, score.kind),
            *((None, score.value) if isinstance(score.value, str) else (score.value, None)),
            *(score.comment, score.source, score.step),
        )
        for key, _, trial in _each_trial(run)
        for score in trial.scores
    ]
    return _frame(rows, [*KEY, "name", "kind", "value", "label", "comment", "source", "step"], ["value"])


def steps(run: Run, preview: int | None = None) -> pd.DataFrame:
    """One row for each step of the agent. With `preview`, longer text is cut and ends in an ellipsis."""

    def cell(step: Step, field: str) -> object:
        value = getattr(step, field)
        is_cut = field == "output" or (field == "input" and step.kind != "tool")
        return shortened(value, preview) if preview and value and is_cut else value

    numeric = ["start_s", "duration_s", "cost_usd"]
    fields = ["id", "parent", "kind", "name", "model", "input", "output", "error", *numeric]
    rows: list[tuple[object, ...]] = [
        (*key, *(cell(step, field) for field in fields), sum(step.usage.values()) if step.usage else None)
        for key, _, trial in _each_trial(run)
        for step in trial.steps
    ]
    return _frame(rows, [*KEY, *fields, "tokens"], [*numeric, "tokens"])


def case_means(experiment: Experiment) -> pd.DataFrame:
    """A row for each case and a column for each metric: the mean over the trials that did not crash."""
    means = ScoreTable(experiment).means
    rows = [means.get(case, {}) for case in experiment.cases]
    return pd.DataFrame(rows, index=pd.Index(list(experiment.cases), name="case"), dtype=float)


def metrics(summary: Summary) -> pd.DataFrame:
    """One row for each metric of each experiment."""
    numeric = ["value", "baseline", "paired_value", "delta", "relative", "p_value"]
    fields = [*numeric, "scored", "paired", "verdict", "gated", "blocks"]
    rows: list[tuple[object, ...]] = [
        (experiment.name, name, *(getattr(metric, f) for f in fields), *(metric.interval or (None, None)))
        for experiment in summary.experiments
        for name, metric in experiment.metrics.items()
    ]
    return _frame(rows, ["experiment", "metric", *fields, "low", "high"], [*numeric, "low", "high"])
