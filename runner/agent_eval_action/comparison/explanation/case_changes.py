"""How each case changed, and the cases that a reviewer should see first."""

from collections.abc import Collection
from heapq import nsmallest
from typing import get_args

from msgspec.structs import replace

from agent_eval_action.comparison.explanation.diff import diff_steps
from agent_eval_action.comparison.pairing import Pair, Readings, Row, exceeds, loss, read
from agent_eval_action.comparison.rules.failures import describe, place
from agent_eval_action.model.runs import Case, Run, Trial, as_text
from agent_eval_action.model.summary import MAX_ROWS, ROW_CHARACTERS, CaseRow, Change, Direction, Metric
from agent_eval_action.reports.links import trace_url
from agent_eval_action.text import shortened

ORDER = {change: rank for rank, change in enumerate(get_args(Change))}


class CaseChanges:
    def __init__(
        self, pair: Pair, metrics: dict[str, Metric], deciding: dict[str, float], broken: Collection[str]
    ) -> None:
        self._pair = pair
        self._deciding = deciding
        self._directions: dict[str, Direction | None] = {
            name: metric.better for name, metric in metrics.items() if metric.kind == "score"
        }
        self.changes: dict[str, Change] = dict.fromkeys(pair.after.trials, "new")
        for key in pair.shared:
            self.changes[key] = self._classify(pair.before.means[key], pair.after.means[key])
        for key in self.changes:
            if any(trial.failures for trial in pair.after.cases[key].trials):
                self.changes[key] = "crashed"
        self.changes.update(dict.fromkeys(broken, "broken"))

    def having(self, *changes: Change) -> list[str]:
        return [key for key, change in self.changes.items() if change in changes]

    def _classify(self, before: Row, after: Row) -> Change:
        """Over several trials, a case passes a score if it mostly does."""
        fixed = False
        for name, passing in self._deciding.items():
            if name in before and name in after:
                passed, passes = abs(before[name] - passing) < 0.5, abs(after[name] - passing) < 0.5
                if passed and not passes:
                    return "newly_failing"
                fixed |= passes and not passed
        change: Change = "same"
        for name, better in self._directions.items():
            old, new = before.get(name), after.get(name)
            if old is None or new is None or old == new or not (exceeds(old, new) or exceeds(new, old)):
                continue
            if better is None:
                change = "changed" if change == "same" else change
            elif loss(new - old, better) > 0:
                return "fixed" if fixed else "worse"
            else:
                change = "better"
        return "fixed" if fixed else change

    def _badness(self, row: Row) -> tuple[float, float]:
        """How far a case or trial is from passing, then how poor its other scores are."""
        misses = sum(abs(row.get(name, passing) - passing) for name, passing in self._deciding.items())
        others = (
            loss(row[name], better) for name, better in self._directions.items() if better and name in row
        )
        return misses, sum(others)

    def rows(self, run: Run, baseline: Run | None) -> list[CaseRow]:
        """Worst first."""
        ranks = sorted(ORDER[change] for change in self.changes.values())[:MAX_ROWS]
        candidates = [key for key, change in self.changes.items() if ORDER[change] <= ranks[-1]]

        def rank(key: str) -> tuple[float, ...]:
            misses, others = self._badness(self._pair.after.means[key])
            return ORDER[self.changes[key]], -misses, -others

        hide_details = bool(baseline and baseline.step_text and not (run.step_text and run.case_text))
        return [
            self._row(key, run.case_text, hide_details) for key in nsmallest(MAX_ROWS, candidates, key=rank)
        ]

    def _telling(self, case: Case, *, worst: bool) -> Trial:
        """The trial that shows the change best."""
        if len(case.trials) == 1:
            return case.trials[0]
        choose = max if worst else min
        trials = [trial for trial in case.trials if bool(trial.failures) == worst] or case.trials
        return choose(trials, key=lambda trial: self._badness(read(trial)))

    def _row(self, key: str, with_text: bool, hide_details: bool) -> CaseRow:
        pair, change = self._pair, self.changes[key]
        improved = change in ("fixed", "better")
        case = pair.after.cases[key]
        trial = self._telling(case, worst=not improved)
        row = CaseRow(
            key, change, scores=_scores(pair.after, key, trial), trace_url=trace_url(pair.experiment, trial)
        )
        if trial.failures:
            row.error = f"{place(trial.failures[0])}: {describe(trial.failures[0])}"
        if with_text:
            row.input, row.expected, row.after = map(_text, (case.input, case.expected, trial.output))
            row.comments = {
                score.name: _text(score.value if score.kind == "text" else score.comment)
                for score in trial.scores
                if score.comment or (score.kind == "text" and score.value)
            }
        if change == "new" or not pair.before.means.get(key) or key in pair.edited:
            return row
        usable = [old for old in pair.before.cases[key].trials if not old.crashed]
        earlier = self._telling(replace(case, trials=usable), worst=improved)
        row.baseline_scores = _scores(pair.before, key, earlier)
        row.before = _text(earlier.output) if with_text else ""
        if change != "same" and not (trial.crashed or trial.steps_missing or earlier.steps_missing):
            edits = diff_steps(earlier.steps, trial.steps)
            row.diff = [replace(edit, detail="") for edit in edits] if hide_details else edits
        return row


def _text(value: object) -> str:
    return shortened(as_text(value), ROW_CHARACTERS)


def _scores(readings: Readings, key: str, trial: Trial) -> dict[str, float | str]:
    means = readings.means[key]
    scores: dict[str, float | str] = {name: float(means[name]) for name in readings.scores if name in means}
    labels = (score for score in trial.scores if score.kind == "categorical" and score.value is not None)
    return scores | {score.name: _text(score.value) for score in labels}
