"""The numbers in one experiment, by trial, by case and by metric."""

from collections import Counter
from functools import cached_property
from itertools import chain
from math import fsum

from agent_eval_action.record.model import USAGE_METRICS, Experiment, Trial
from agent_eval_action.summary import Direction

Row = dict[str, float]
MAX_METRICS = 500
_NUMBERS = (bool, int, float)
_LARGEST = 1e100  # beyond it, squares overflow; NaN is not below it either


def read(trial: Trial) -> Row:
    """A trial's finite numbers. A crashed trial has none: what it scored or spent is not an answer's."""
    if trial.failures and trial.crashed:
        return {}
    row = {
        score.name: score.value
        for score in trial.scores
        if isinstance(score.value, _NUMBERS) and score.kind in ("numeric", "boolean")
    }
    if len(row) != len(trial.scores):  # a name may be repeated
        row = trial.numbers()
    for name in USAGE_METRICS:
        if (amount := getattr(trial, name)) is not None:
            row.setdefault(name, amount)
    if not sum(map(abs, row.values())) < _LARGEST:
        return {name: value for name, value in row.items() if abs(value) < _LARGEST}
    return row


def exceeds(first: float, second: float) -> bool:
    """Greater by more than rounding, so that a mean of exactly 0.85 meets a floor of 0.85."""
    return first - second > 1e-9 * max(abs(first), abs(second))


def loss(change: float, better: Direction) -> float:
    """A change, turned so that positive is worse."""
    return -change if better == "higher" else change


def mean(values: list[float]) -> float | None:
    return fsum(values) / len(values) if values else None


def percentile_95(values: list[float]) -> float | None:
    """Interpolated between ranks, as in NumPy and pandas."""
    if not values:
        return None
    ordered = sorted(values)
    rank, part = divmod(0.95 * (len(ordered) - 1), 1)
    low = ordered[int(rank)]
    return low + part * (ordered[min(int(rank) + 1, len(ordered) - 1)] - low)


class Readings:
    def __init__(self, experiment: Experiment) -> None:
        self.cases = experiment.cases
        self.trials = {key: [*map(read, case.trials)] for key, case in self.cases.items() if case.trials}
        self.means = {key: _mean_row(rows) for key, rows in self.trials.items()}
        names = list(dict.fromkeys(chain.from_iterable(self.means.values())))
        self.names, self.surplus = names[:MAX_METRICS], names[MAX_METRICS:]
        self.crashes = Counter(
            key
            for key, case in self.cases.items()
            for trial in case.trials
            if trial.failures and trial.crashed
        )
        self._rows = list(chain.from_iterable(self.trials.values()))
        self._by_case: dict[str, dict[str, float]] = {}
        self._by_trial: dict[str, list[float]] = {}

    def by_case(self, name: str) -> dict[str, float]:
        """Each case's mean, so that a repeated case weighs no more than another."""
        if name not in self._by_case:
            self._by_case[name] = {key: row[name] for key, row in self.means.items() if name in row}
        return self._by_case[name]

    def by_trial(self, name: str) -> list[float]:
        if name not in self._by_trial:
            self._by_trial[name] = [row[name] for row in self._rows if name in row]
        return self._by_trial[name]

    @cached_property
    def scores(self) -> list[str]:
        return [name for name in self.names if name not in USAGE_METRICS]

    @cached_property
    def graded(self) -> set[str]:
        """The scores that take other values than 0 and 1."""
        return {name for name in self.scores if not {0, 1}.issuperset(self.by_trial(name))}

    @cached_property
    def checks(self) -> set[str]:
        """The scores of built-in checks, which are all better high."""
        return {
            score.name
            for case in self.cases.values()
            for trial in case.trials[:1]
            for score in trial.scores
            if score.source == "check"
        }


def _mean_row(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    names = list(rows[0])
    if all(list(row) == names for row in rows):
        columns = zip(*(row.values() for row in rows), strict=True)
        return {name: total / len(rows) for name, total in zip(names, map(fsum, columns), strict=True)}
    found = {name: [row[name] for row in rows if name in row] for name in dict.fromkeys(chain(*rows))}
    return {name: fsum(values) / len(values) for name, values in found.items()}
