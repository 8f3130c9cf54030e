"""The case check: did one case break, or is it flaky?

A suspect is chosen on its first trial on each side, so those two are no evidence. It is broken if the
baseline passes 4 other trials and the candidate fails m others, without exception. Whatever a case's pass
rate p, chance does that at most p^4 (1 - p)^m of the time, and m grows with the number of suspects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count as counting
from math import isfinite, nan
from typing import NamedTuple

from agent_eval_action.comparison.pairing import Pair, Row, exceeds, loss, mean, numbers_of
from agent_eval_action.comparison.rules.regressions import allowance
from agent_eval_action.model.findings import Direction
from agent_eval_action.model.policy import MetricRule, Policy
from agent_eval_action.model.runs import Case, Experiment, Side
from agent_eval_action.model.summary import Suspect

CASE_BUDGET = 0.005
BASE_PASSES = 4


def failures_needed(suspects: int) -> int:
    def chance(failures: int) -> float:
        rate = BASE_PASSES / (BASE_PASSES + failures)  # the pass rate at which chance does best
        return rate**BASE_PASSES * (1 - rate) ** failures

    return next(failures for failures in counting(1) if suspects * chance(failures) <= CASE_BUDGET)


class CaseEvidence(NamedTuple):
    cleared: bool
    missing: dict[Side, int]  # trials still to see before the case counts as broken


@dataclass
class Flip:
    """A case whose score fell from the baseline's first trial to the candidate's."""

    case: Case
    baseline: Case
    stored: dict[Side, list[Row]]  # each side's trials
    metric: str
    better: Direction
    bar: float  # halfway between those two: a trial on the worse side of it fails
    failures: int  # the other trials that the candidate must fail

    def evidence(self) -> CaseEvidence:
        """Read afresh, as re-runs arrive. A trial that crashed or lacks the score says nothing."""
        after = self._failed("candidate")
        before = self._failed("base")[:BASE_PASSES]
        if any(before) or not all(after):
            return CaseEvidence(True, {"candidate": 0, "base": 0})
        return CaseEvidence(
            False, {"candidate": max(0, self.failures - len(after)), "base": BASE_PASSES - len(before)}
        )

    def _failed(self, side: Side) -> list[bool]:
        rows = [*self.stored[side][1:], *map(numbers_of, self.case.trials_of(side))]
        return [loss(row[self.metric] - self.bar, self.better) > 0 for row in rows if self.metric in row]

    def suspect(self) -> Suspect:
        cleared, missing = self.evidence()
        calls = sum(missing.values())
        if not calls:
            return Suspect(self.case.id, self.metric, "flaky" if cleared else "broken")
        prices = {"candidate": _price(self.case), "base": _price(self.baseline) or _price(self.case)}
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
    watched = dict.fromkeys(
        (name, rule.better)
        for name, rule in sorted(rules, key=lambda entry: not entry[1].primary)
        if rule.better
        and not rule.deterministic
        and name in pair.after.scores
        and not _tolerated(pair, name, rule)
    )
    firsts = {key: (pair.before.trials[key][0], pair.after.trials[key][0]) for key in pair.shared if watched}
    found: dict[str, tuple[str, Direction, float]] = {}
    for name, better in watched:
        for key, bar in _falls(pair, firsts, name, better):
            found.setdefault(key, (name, better, bar))
    failures = failures_needed(len(found))
    return [
        Flip(
            pair.after.cases[key],
            pair.before.cases[key],
            {"base": pair.before.trials[key], "candidate": pair.after.trials[key]},
            *fall,
            failures,
        )
        for key, fall in found.items()
    ]


def _tolerated(pair: Pair, name: str, rule: MetricRule) -> bool:
    """A team that tolerates a drop of some size does not want a smaller one blocked case by case."""
    if not rule.tolerance or rule.better is None:
        return False
    before, after = pair.before.by_case(name), pair.counting_crashes(name, rule.better)
    keys = [key for key in pair.shared if key in before and key in after]
    old, new = mean([before[key] for key in keys]) or 0, mean([after[key] for key in keys]) or 0
    return not exceeds(loss(new - old, rule.better), allowance(rule.tolerance, old))


def _falls(
    pair: Pair, firsts: dict[str, tuple[Row, Row]], name: str, better: Direction
) -> Iterator[tuple[str, float]]:
    """The cases that lost half the score's scale (0 to 1, or else the range seen), each with its midpoint."""
    worst = pair.worst(name, better) if pair.after.crashes else nan
    crashed = {key for key in pair.after.crashes if pair.after.cases[key].trials[0].crashed}
    olds = [before.get(name, nan) for before, _ in firsts.values()]
    news = [worst if key in crashed else after.get(name, nan) for key, (_, after) in firsts.items()]
    seen = [*filter(isfinite, olds + news)] or [0]
    lowest, highest = min(seen), max(seen)
    scale = 1 if lowest >= 0 and highest <= 1 else highest - lowest
    sign, least = loss(1, better), scale / 2 * (1 - 1e-9)
    for key, old, new in zip(firsts, olds, news, strict=True):
        if sign * (new - old) > least:  # never where either is missing
            yield key, (old + new) / 2


MAX_FAILURES = 15  # with so many suspects that more are needed, the suite is too noisy to settle by case
SPARE_RERUNS = 2  # for re-runs that crash or lack the score
FRONT_RUNNERS = 3
SIDES: tuple[Side, Side] = ("candidate", "base")


class Confirmation:
    """Decides which re-runs of one experiment's suspects are worth a call. Ask `needs` before each."""

    def __init__(self, experiment: Experiment, flips: Sequence[Flip], budget: int) -> None:
        self._budget = budget
        self._flips = {flip.case.id: flip for flip in flips if flip.failures <= MAX_FAILURES}
        # Calls are counted when they are allowed, because many are under way before one is recorded.
        self._allowed = {
            (side, key, number)
            for key, case in experiment.cases.items()
            for side in SIDES
            for number in range(len(case.trials_of(side)))
        }

    def wanted(self, side: Side) -> dict[str, int]:
        """The most re-runs that each suspect may need, those nearest to being settled first."""
        return {
            key: missing + SPARE_RERUNS
            for key, calls in self._open().items()
            if calls <= self._left() and (missing := self._missing(side, key))
        }

    def needs(self, side: Side, case_id: str) -> bool:
        """Whether to make this case's next re-run. One case's re-runs go one after another."""
        if case_id not in self._flips or not self._missing(side, case_id):
            return False
        call = (side, case_id, len(self._flips[case_id].case.trials_of(side)))
        if call not in self._allowed and not self._affordable(case_id):
            return False
        self._allowed.add(call)
        return True

    def _missing(self, side: Side, key: str) -> int:
        missing = self._to_see(key)
        return 0 if side == "base" and missing["candidate"] else missing[side]

    def _to_see(self, key: str) -> dict[Side, int]:
        flip = self._flips[key]
        reruns = flip.case.candidate_reruns + flip.case.base_reruns
        if sum(flip.metric not in numbers_of(trial) for trial in reruns) > SPARE_RERUNS:
            return dict.fromkeys(SIDES, 0)
        return flip.evidence().missing

    def _left(self) -> int:
        return self._budget - len(self._allowed)

    def _open(self) -> dict[str, int]:
        """The calls that each unsettled suspect still lacks, beyond any under way; fewest first."""
        calls = {}
        for key, flip in self._flips.items():
            if missing := sum(self._to_see(key).values()):
                under_way = sum(
                    (side, key, len(flip.case.trials_of(side))) in self._allowed for side in SIDES
                )
                calls[key] = missing - under_way
        return dict(sorted(calls.items(), key=lambda entry: entry[1]))

    def _affordable(self, key: str) -> bool:
        """Spread thin, a short budget would settle nothing. So the front-runners' calls are set aside."""
        left = self._left()
        if left > (FRONT_RUNNERS + 1) * (MAX_FAILURES + 4):
            return True
        calls = self._open()
        for other in list(calls)[:FRONT_RUNNERS]:
            if other == key:
                break
            if calls[other] <= left:
                left -= calls[other]
        return calls[key] <= left
