"""The case check: did one case break, or is it flaky?

A suspect is chosen on its first trial on each side, so those two are no evidence. It is broken if the
baseline passes 4 other trials and the candidate fails m others, without exception. Whatever a case's pass
rate p, chance does that at most p^4 (1 - p)^m of the time, and m grows with the number of suspects.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count as counting
from typing import NamedTuple

from agent_eval_action.comparison.changes import allowance
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.readings import exceeds, loss, mean, read
from agent_eval_action.policy import MetricRule, Policy
from agent_eval_action.record.model import Case, Side
from agent_eval_action.summary import Direction, Suspect

CASE_BUDGET = 0.005
BASE_PASSES = 4


def failures_needed(suspects: int) -> int:
    def chance(failures: int) -> float:
        rate = BASE_PASSES / (BASE_PASSES + failures)  # the pass rate at which chance does best
        return rate**BASE_PASSES * (1 - rate) ** failures

    return next(failures for failures in counting(1) if suspects * chance(failures) <= CASE_BUDGET)


class Evidence(NamedTuple):
    cleared: bool
    missing: dict[Side, int]  # trials still to see before the case counts as broken


@dataclass
class Flip:
    """A case whose score fell from the baseline's first trial to the candidate's."""

    case: Case
    earlier: Case
    metric: str
    better: Direction
    bar: float  # halfway between those two: a trial on the worse side of it fails
    failures: int = 0

    def evidence(self) -> Evidence:
        """Read afresh, as re-runs arrive. A trial that crashed or lacks the score says nothing."""
        after = self._failed("candidate")
        before = self._failed("base")[:BASE_PASSES]
        if any(before) or not all(after):
            return Evidence(True, {"candidate": 0, "base": 0})
        return Evidence(
            False, {"candidate": max(0, self.failures - len(after)), "base": BASE_PASSES - len(before)}
        )

    def _failed(self, side: Side) -> list[bool]:
        trials = (
            self.case.trials[1:] + self.case.candidate_reruns
            if side == "candidate"
            else self.earlier.trials[1:] + self.case.base_reruns
        )
        rows = map(read, trials)
        return [loss(row[self.metric] - self.bar, self.better) > 0 for row in rows if self.metric in row]

    def suspect(self) -> Suspect:
        cleared, missing = self.evidence()
        calls = sum(missing.values())
        if not calls:
            return Suspect(self.case.id, self.metric, "flaky" if cleared else "broken")
        prices = {"candidate": _price(self.case), "base": _price(self.earlier) or _price(self.case)}
        costs = [price * missing[side] for side in missing if (price := prices[side]) is not None]
        return Suspect(
            self.case.id, self.metric, "inconclusive", calls, sum(costs) if len(costs) == 2 else None
        )


def _price(case: Case) -> float | None:
    """What one more trial of a case would cost, its judges included."""
    priced = [trial for trial in case.trials if not trial.cost_note]
    return mean([t.cost_usd + (t.judge_cost_usd or 0) for t in priced if t.cost_usd is not None])


def find_flips(pair: Pair, policies: Sequence[Policy]) -> list[Flip]:
    """One flip a case, on its most important gated score. The policies are this experiment's."""
    rules = [entry for policy in policies for entry in policy.metrics.items()]
    flips: dict[str, Flip] = {}
    seen = set()
    for name, rule in sorted(rules, key=lambda entry: not entry[1].primary):
        watched = rule.better and not rule.deterministic and name in pair.after.scores
        if watched and (name, rule.better) not in seen and not _tolerated(pair, name, rule):
            seen.add((name, rule.better))
            for flip in _flips(pair, name, rule):
                flips.setdefault(flip.case.id, flip)
    failures = failures_needed(len(flips))
    for flip in flips.values():
        flip.failures = failures
    return list(flips.values())


def _tolerated(pair: Pair, name: str, rule: MetricRule) -> bool:
    """A team that tolerates a drop of some size does not want a smaller one blocked case by case."""
    if not rule.tolerance or rule.better is None:
        return False
    before, after = pair.before.by_case(name), pair.counting_crashes(name, rule.better)
    keys = [key for key in pair.shared if key in before and key in after]
    old, new = mean([before[key] for key in keys]) or 0, mean([after[key] for key in keys]) or 0
    return not exceeds(loss(new - old, rule.better), allowance(rule.tolerance, old))


def _flips(pair: Pair, name: str, rule: MetricRule) -> Iterator[Flip]:
    """A graded score flips when it loses half its scale: 0 to 1, or else the range seen."""
    assert rule.better
    firsts = {}
    worst = pair.worst(name, rule.better) if pair.after.crashes else None
    for key in pair.shared:
        old, new = pair.before.trials[key][0].get(name), pair.after.trials[key][0].get(name)
        if new is None and pair.after.cases[key].trials[0].crashed:
            new = worst
        if old is not None and new is not None:
            firsts[key] = old, new
    values = {value for both in firsts.values() for value in both} or {0}
    scale = 1 if min(values) >= 0 and max(values) <= 1 else max(values) - min(values)
    for key, (old, new) in firsts.items():
        if old != new and not exceeds(scale / 2, loss(new - old, rule.better)):
            yield Flip(pair.after.cases[key], pair.before.cases[key], name, rule.better, (old + new) / 2)
