"""Split a change in cost or latency into parts that add up to it, and name the largest."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import isclose
from operator import attrgetter
from typing import Literal

from agent_eval_action.model.runs import Step, Trial
from agent_eval_action.model.summary import Attribution, Share

OUTSIDE = "outside any step"
NO_MODEL = "no model"
NOT_ITEMISED = "not itemised"


@dataclass(slots=True)
class Account:
    """The calls of one step name on one model."""

    calls: float = 0.0
    amount: float = 0.0
    by_token_kind: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    tokens: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class Ledger:
    """Where one side's `cost_usd`, `tokens` or `latency_s` goes, as means over a number of cases."""

    def __init__(self, metric: str, cases: int) -> None:
        self.metric = metric
        self.total = 0.0
        self.accounts: dict[tuple[str, str], Account] = defaultdict(Account)
        self._cases = cases

    def add(self, trials: list[Trial]) -> None:
        """Add one case. Every case weighs the same, whatever its trials."""
        weight = 1 / (self._cases * len(trials))
        for trial in trials:
            self.total += weight * getattr(trial, self.metric)
            for step, amount, by_token_kind in _entries(trial, self.metric):
                account = self.accounts[step.name, step.model or NO_MODEL]
                account.calls += weight
                account.amount += weight * amount
                for kind, part in by_token_kind.items():
                    account.by_token_kind[kind] += weight * part
                for kind, tokens in step.usage.items():
                    account.tokens[kind] += weight * tokens

    @property
    def calls(self) -> float:
        return sum(account.calls for account in self.accounts.values())

    @property
    def in_steps(self) -> float:
        return sum(account.amount for account in self.accounts.values())

    @property
    def tokens(self) -> float:
        return sum(sum(account.tokens.values()) for account in self.accounts.values())

    def by_step(self, of: Callable[[Account], float] = lambda account: account.amount) -> dict[str, float]:
        return _sums((step, of(account)) for (step, _), account in self.accounts.items())

    def by_model(self, of: Callable[[Account], float] = lambda account: account.amount) -> dict[str, float]:
        return _sums((model, of(account)) for (_, model), account in self.accounts.items())

    def by_token_kind(self) -> dict[str, float]:
        return _sums(part for account in self.accounts.values() for part in account.by_token_kind.items())


def _sums(parts: Iterator[tuple[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for name, amount in parts:
        sums[name] += amount
    return dict(sums)


Entries = list[tuple[Step, float, dict[str, float] | dict[str, int]]]


def _entries(trial: Trial, metric: str) -> Entries:
    if metric == "cost_usd":
        return [(step, step.cost_usd, step.cost_by_bucket) for step in trial.steps if step.cost_usd]
    if metric == "tokens":
        return [(step, sum(step.usage.values()), step.usage) for step in trial.steps if step.usage]
    # Each step's time without its children's. Steps that overlap are scaled down to fit the trial.
    in_children: dict[str | None, float] = defaultdict(float)
    for step in trial.steps:
        in_children[step.parent] += step.duration_s or 0
    own = [
        (step, max(step.duration_s - in_children.get(step.id, 0), 0))
        for step in trial.steps
        if step.duration_s is not None
    ]
    busy = sum(time for _, time in own)
    scale = min(1, (trial.latency_s or 0) / busy) if busy else 1
    return [(step, time * scale, {}) for step, time in own]


MAX_PARTS = 12
MAJOR_SHARE = 0.4  # a part smaller than this is not worth a sentence

_calls = attrgetter("calls")


@dataclass
class UsageCause:
    """The main part of a change in cost, tokens or time."""

    kind: Literal["call_count", "model", "token_count", "step", "step_time"]
    amount: float  # of the change in the mean of a case
    name: str  # the step, or the model that is now used
    before: float = 0.0  # this and `after`: calls a case, or tokens a call
    after: float = 0.0
    other: str = ""  # the kind of token, or the model that was used


def attribute(before: Ledger, after: Ledger) -> Attribution:
    total = after.total - before.total
    more_calls = _from_call_count(before, after)
    each = after.in_steps - before.in_steps - more_calls
    rising, falling = ("slower", "faster") if after.metric == "latency_s" else ("dearer", "cheaper")
    causes = {
        "more calls" if more_calls >= 0 else "fewer calls": more_calls,
        f"{rising if each >= 0 else falling} calls": each,
    }
    kinds = _deltas(before.by_token_kind(), after.by_token_kind())
    return Attribution(
        total,
        by_step=_shares(_deltas(before.by_step(), after.by_step()), total, OUTSIDE),
        by_model=_shares(_deltas(before.by_model(), after.by_model()), total, NO_MODEL),
        by_token_kind=_shares(kinds, total, NOT_ITEMISED) if kinds else [],
        by_cause=_shares(causes, total, OUTSIDE),
    )


def usage_cause(before: Ledger, after: Ledger) -> UsageCause | None:
    """What drove the change: the number of calls, their size, or the model."""
    total = after.total - before.total
    if not (total and before.in_steps and after.in_steps):
        return None
    if after.metric == "latency_s":
        by_step = _deltas(before.by_step(), after.by_step())
        found = UsageCause("step_time", by_step[step := _largest(by_step, total)], step)
    else:
        more_calls = _from_call_count(before, after)
        # What the new tokens would have cost at the old price; the rest is the price itself.
        at_old_price = after.tokens * before.in_steps / before.tokens if before.tokens else None
        price = after.in_steps - (before.in_steps + more_calls if at_old_price is None else at_old_price)
        size = after.in_steps - before.in_steps - more_calls - price
        if more_calls / total >= max(size / total, price / total):
            old, new = before.by_step(_calls), after.by_step(_calls)
            step = _largest(_deltas(old, new), total)
            found = UsageCause("call_count", more_calls, step, old.get(step, 0), new.get(step, 0))
        elif price / total > size / total and (switch := _model_switch(before, after, price)):
            found = switch
        else:
            found = _larger_calls(before, after, total)
    return found if found.amount / total >= MAJOR_SHARE else None


def _from_call_count(before: Ledger, after: Ledger) -> float:
    """What the change in the number of calls would have come to, at the baseline's mean per call."""
    if not before.calls:
        return after.in_steps
    return (after.calls - before.calls) * before.in_steps / before.calls


def _model_switch(before: Ledger, after: Ledger, amount: float) -> UsageCause | None:
    old, new = (
        {m: calls / side.calls for m, calls in side.by_model(_calls).items()} for side in (before, after)
    )
    moved = _deltas(old, new)
    arrived, left = _largest(moved, 1), _largest(moved, -1)
    if NO_MODEL in (arrived, left) or (moved[arrived] < 0.1 and arrived in old):
        return None
    return UsageCause("model", amount, arrived, other=left)


def _larger_calls(before: Ledger, after: Ledger, total: float) -> UsageCause:
    by_step = _deltas(before.by_step(), after.by_step())
    step = _largest(by_step, total)
    old, new = ([a for (name, _), a in side.accounts.items() if name == step] for side in (before, after))
    kinds = sorted({kind for account in old + new for kind in account.tokens})
    if not (old and new and kinds):
        return UsageCause("step", by_step[step], step)

    def change(column: str, kind: str) -> float:
        was, now = (sum(getattr(account, column).get(kind, 0.0) for account in side) for side in (old, new))
        return float(now - was)

    # A cost that the span reported as one figure has no token kinds; its tokens still do.
    itemised = {kind: change("by_token_kind", kind) for kind in kinds}
    kind = _largest(itemised if any(itemised.values()) else {k: change("tokens", k) for k in kinds}, total)
    was, now = (sum(a.tokens.get(kind, 0) for a in side) / sum(map(_calls, side)) for side in (old, new))
    if round(was) == round(now):
        return UsageCause("step", by_step[step], step)
    return UsageCause("token_count", itemised[kind] or by_step[step], step, was, now, kind)


def _deltas(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {name: after.get(name, 0) - before.get(name, 0) for name in before | after}


def _largest(deltas: dict[str, float], direction: float) -> str:
    return max(deltas, key=lambda name: deltas[name] * direction)


def _shares(deltas: dict[str, float], total: float, rest: str) -> list[Share]:
    """Largest first, with whatever the parts leave unexplained under the name `rest`."""
    deltas = {**deltas, rest: deltas.get(rest, 0) + total - sum(deltas.values())}
    parts = [Share(name, part) for name, part in deltas.items() if not isclose(part, 0, abs_tol=1e-13)]
    parts.sort(key=lambda part: -abs(part.delta))
    if len(parts) > MAX_PARTS:
        small = parts[MAX_PARTS - 1 :]
        parts[MAX_PARTS - 1 :] = [Share(f"{len(small):,} others", sum(part.delta for part in small))]
    return parts
