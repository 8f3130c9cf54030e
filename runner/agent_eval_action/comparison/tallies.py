"""Figures that describe an experiment and gate nothing: label shares, pass^k, flakiness and spend."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import comb, fsum

from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.policy import Policy
from agent_eval_action.record.model import Case, Experiment
from agent_eval_action.summary import Shares


def categories(pair: Pair) -> dict[str, Shares]:
    after = _labels(pair.after.cases.values())
    before = _labels(pair.before.cases[key] for key in pair.shared) if after else {}
    return {
        name: Shares(_shares(labels), labels.total(), _shares(before[name]) if name in before else None)
        for name, labels in after.items()
    }


def _labels(cases: Iterable[Case]) -> dict[str, Counter[str]]:
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        for trial in case.trials:
            for score in trial.scores:
                if score.kind == "categorical" and score.value is not None:
                    labels[score.name][str(score.value)] += 1
    return labels


def _shares(labels: Counter[str]) -> dict[str, float]:
    total = labels.total()
    return {label: times / total for label, times in labels.most_common()}


def pass_k(pair: Pair, policy: Policy) -> dict[str, list[float]]:
    """The chance that k trials of a case all pass, for each k that every case allows. A crash fails."""
    if all(len(rows) == 1 for rows in pair.after.trials.values()):
        return {}
    curves = {}
    for name in filter(pair.pass_fail, pair.after.scores):
        passing = pair.passing_value(name, policy)
        tallies: Counter[tuple[int, int]] = Counter()
        for key in pair.counting_crashes(name, "higher"):
            values = [row[name] for row in pair.after.trials[key] if name in row]
            tallies[values.count(passing), len(values) + pair.after.crashes.get(key, 0)] += 1
        if (most := min(trials for _, trials in tallies)) > 1:
            curves[name] = [
                fsum(cases * comb(passes, k) / comb(trials, k) for (passes, trials), cases in tallies.items())
                / tallies.total()
                for k in range(1, most + 1)
            ]
    return curves


def flaky(pair: Pair, deciding: dict[str, float]) -> list[str]:
    """The cases that both passed and failed in this run."""
    return [
        key
        for key, row in pair.after.means.items()
        if len(pair.after.trials[key]) > 1 and any(0 < row.get(name, 0) < 1 for name in deciding)
    ]


def judge_cost(experiment: Experiment) -> float | None:
    """The mean for one trial of a case; unknown if any judge's price is."""
    trials = [trial for case in experiment.cases.values() for trial in case.trials if not trial.crashed]
    costs = [t.judge_cost_usd for t in trials if t.judge_cost_usd is not None or t.judge_steps]
    return None if not costs or None in costs else fsum(filter(None, costs)) / len(trials)


def total_cost(experiment: Experiment) -> float | None:
    """All that the agent spent, in crashed trials and re-runs too; unknown if any part of it is."""
    trials = [
        trial
        for case in experiment.cases.values()
        for trial in (*case.trials, *case.candidate_reruns, *case.base_reruns)
    ]
    if any(trial.cost_note for trial in trials):
        return None
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None or trial.tokens]
    return None if not costs or None in costs else fsum(filter(None, costs))
