"""An experiment beside its baseline: which cases can be compared, and what each score means."""

from collections import Counter
from functools import cached_property
from itertools import chain
from math import fsum

from agent_eval_action.model.findings import Direction
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import USAGE_METRICS, Experiment, Trial

Row = dict[str, float]
MAX_METRICS = 500
_NUMBERS = (bool, int, float)
_LARGEST = 1e100  # beyond it, squares overflow; NaN is not below it either


def numbers_of(trial: Trial) -> Row:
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


class ScoreTable:
    """The numbers in one experiment, by trial, by case and by metric."""

    def __init__(self, experiment: Experiment) -> None:
        self.cases = experiment.cases
        self.trials = {
            key: [*map(numbers_of, case.trials)] for key, case in self.cases.items() if case.trials
        }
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


class Pair:
    """The baseline's scores are `before`, the candidate's `after`.

    With no baseline, `before` is empty and no case is shared.
    """

    def __init__(self, candidate: Experiment, baseline: Experiment | None) -> None:
        self.candidate = candidate
        self.baseline = baseline
        self.after = ScoreTable(candidate)
        self.before = ScoreTable(baseline or Experiment(""))
        now, then = self.after.cases, self.before.cases
        self.added = [key for key in now if key not in then] if baseline else []
        self.removed = [key for key in then if key not in now]
        self.edited: list[str] = []
        self.shared: list[str] = []
        for key, case in now.items():
            if (old := then.get(key)) is None:
                continue
            if case.digest and old.digest and case.digest != old.digest:
                self.edited.append(key)
            elif case.trials and len(old.trials) > self.before.crashes.get(key, 0):
                self.shared.append(key)

    def rules(self, policy: Policy) -> Policy:
        """The policy for this experiment. Renaming an experiment does not shed its rules."""
        renamed = self.baseline and self.candidate.name not in policy.experiments
        return policy.for_experiment(self.baseline.name if self.baseline and renamed else self.candidate.name)

    def direction(self, name: str, policy: Policy) -> Direction | None:
        if (rule := policy.metrics.get(name)) and rule.better:
            return rule.better
        if name in USAGE_METRICS:
            return "lower"
        return "higher" if name in self.after.checks else None

    def pass_fail(self, name: str) -> bool:
        return name not in USAGE_METRICS and name not in self.after.graded and name not in self.before.graded

    def passing_value(self, name: str, policy: Policy) -> float:
        """What a pass is on a pass/fail score: 1, unless the policy wants the score low."""
        rule = policy.metrics.get(name)
        if rule is None:
            return 1
        if rule.better:
            return float(rule.better == "higher")
        capped = any(limit is not None for limit in (rule.max, rule.case_max, rule.p95_max))
        floored = any(limit is not None for limit in (rule.min, rule.case_min, rule.p95_min))
        return float(floored or not capped)

    def deciding(self, policy: Policy) -> dict[str, float]:
        """The scores that say whether a case passed, each with its passing value.

        Those that the policy names; else the team's own; else the built-in checks.
        """
        names = [name for name in self.after.scores if self.pass_fail(name)]
        named = [name for name in names if name in policy.metrics]
        own = [name for name in names if name not in self.after.checks]
        return {name: self.passing_value(name, policy) for name in named or own or names}

    def worst(self, name: str, better: Direction) -> float:
        """What a crashed trial counts as: a failure, or else the worst value seen on either side."""
        seen = [0.0, 1.0] if self.pass_fail(name) else self.after.by_trial(name) + self.before.by_trial(name)
        return min(seen) if better == "higher" else max(seen)

    def counting_crashes(self, name: str, better: Direction) -> dict[str, float]:
        """Each case's mean, with its crashed trials at their worst wherever the score would have applied."""
        values = self.after.by_case(name)
        if name in USAGE_METRICS or not self.after.crashes:
            return values
        universal = all(key in values for key in self.after.means if key not in self.after.crashes)
        worst, counted = self.worst(name, better), dict(values)
        for key, crashes in self.after.crashes.items():
            if universal or key in values or key in self.before.by_case(name):
                scored = [row[name] for row in self.after.trials[key] if name in row]
                counted[key] = (sum(scored) + crashes * worst) / (len(scored) + crashes)
        return counted
