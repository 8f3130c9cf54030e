"""Split a change in cost or latency into parts that add up to it, and name the largest."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import isclose
from operator import attrgetter

from agent_eval_action.model.runs import Step, Trial
from agent_eval_action.model.summary import Attribution, Share
from agent_eval_action.reports import numbers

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
    """`metric` is `cost_usd`, `tokens` or `latency_s`. Every case weighs the same, whatever its trials."""

    def __init__(self, metric: str, cases: list[list[Trial]]) -> None:
        self.total = 0.0
        self.accounts: dict[tuple[str, str], Account] = defaultdict(Account)
        for trials in cases:
            weight = 1 / (len(cases) * len(trials))
            for trial in trials:
                self.total += weight * getattr(trial, metric)
                for step, amount, by_token_kind in _ENTRIES[metric](trial):
                    account = self.accounts[step.name, step.model or NO_MODEL]
                    account.calls += weight
                    account.amount += weight * amount
                    for kind, part in by_token_kind.items():
                        account.by_token_kind[kind] += weight * part
                    for kind, tokens in step.usage.items():
                        account.tokens[kind] += weight * tokens
        self.calls = sum(account.calls for account in self.accounts.values())
        self.in_steps = sum(account.amount for account in self.accounts.values())
        self.tokens = sum(sum(account.tokens.values()) for account in self.accounts.values())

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


def _costs(trial: Trial) -> Entries:
    return [(step, step.cost_usd, step.cost_by_bucket) for step in trial.steps if step.cost_usd]


def _tokens(trial: Trial) -> Entries:
    return [(step, sum(step.usage.values()), step.usage) for step in trial.steps if step.usage]


def _times(trial: Trial) -> Entries:
    """Each step's time without its children's. Steps that overlap are scaled down to fit the trial."""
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


_ENTRIES = {"cost_usd": _costs, "tokens": _tokens, "latency_s": _times}


MAX_PARTS = 12
MAJOR_SHARE = 0.4  # a part smaller than this is not worth a sentence
NOUNS = {"cost_usd": "cost", "tokens": "token use", "latency_s": "time"}

_calls = attrgetter("calls")


def attribute(metric: str, before: Ledger, after: Ledger) -> Attribution:
    total = after.total - before.total
    more_calls = _from_call_count(before, after)
    each = after.in_steps - before.in_steps - more_calls
    rising, falling = ("slower", "faster") if metric == "latency_s" else ("dearer", "cheaper")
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


def usage_finding(metric: str, before: Ledger, after: Ledger) -> str | None:
    """One sentence on what drove the change: the number of calls, their size, or the model."""
    total = after.total - before.total
    if not (total and before.in_steps and after.in_steps):
        return None
    if metric == "latency_s":
        found = _slower_step(before, after, total)
    else:
        more_calls = _from_call_count(before, after)
        # What the new tokens would have cost at the old price; the rest is the price itself.
        at_old_price = after.tokens * before.in_steps / before.tokens if before.tokens else None
        price = after.in_steps - (before.in_steps + more_calls if at_old_price is None else at_old_price)
        size = after.in_steps - before.in_steps - more_calls - price
        if more_calls / total >= max(size / total, price / total):
            found = more_calls, _call_count(before, after, total)
        elif price / total > size / total and (switch := _model_switch(before, after, total)):
            found = price, switch
        else:
            found = _larger_calls(before, after, total)
    part, cause = found
    if part / total < MAJOR_SHARE:
        return None
    share = "All" if part / total > 0.995 else numbers.percent(part / total)
    whole = f"added {NOUNS[metric]}" if total > 0 else f"saving in {NOUNS[metric]}"
    return f"{share} of the {whole} {cause}."


def _from_call_count(before: Ledger, after: Ledger) -> float:
    """What the change in the number of calls would have come to, at the baseline's mean per call."""
    if not before.calls:
        return after.in_steps
    return (after.calls - before.calls) * before.in_steps / before.calls


def _call_count(before: Ledger, after: Ledger, total: float) -> str:
    old, new = before.by_step(_calls), after.by_step(_calls)
    step = _largest(_deltas(old, new), total)
    return (
        f"comes from {'more' if total > 0 else 'fewer'} model calls: `{step}` runs "
        f"{numbers.number(new.get(step, 0))} times a case, {_from(total)} {numbers.number(old.get(step, 0))}"
    )


def _model_switch(before: Ledger, after: Ledger, total: float) -> str | None:
    old, new = (
        {m: calls / side.calls for m, calls in side.by_model(_calls).items()} for side in (before, after)
    )
    moved = _deltas(old, new)
    arrived, left = _largest(moved, 1), _largest(moved, -1)
    if NO_MODEL in (arrived, left) or (moved[arrived] < 0.1 and arrived in old):
        return None
    return f"comes from a {'dearer' if total > 0 else 'cheaper'} model: `{arrived}` in place of `{left}`"


def _larger_calls(before: Ledger, after: Ledger, total: float) -> tuple[float, str]:
    by_step = _deltas(before.by_step(), after.by_step())
    step = _largest(by_step, total)
    old, new = ([a for (name, _), a in side.accounts.items() if name == step] for side in (before, after))
    kinds = sorted({kind for account in old + new for kind in account.tokens})
    if not (old and new and kinds):
        return by_step[step], f"is in `{step}`"

    def change(column: str, kind: str) -> float:
        was, now = (sum(getattr(account, column).get(kind, 0.0) for account in side) for side in (old, new))
        return float(now - was)

    # A cost that the span reported as one figure has no token kinds; its tokens still do.
    itemised = {kind: change("by_token_kind", kind) for kind in kinds}
    kind = _largest(itemised if any(itemised.values()) else {k: change("tokens", k) for k in kinds}, total)
    was, now = (
        numbers.value("tokens", sum(a.tokens.get(kind, 0) for a in side) / sum(map(_calls, side)))
        for side in (old, new)
    )
    if was == now:
        return by_step[step], f"is in `{step}`"
    prompt = f", a {'longer' if total > 0 else 'shorter'} prompt" if kind == "input" else ""
    label = kind if kind in ("input", "output", "reasoning") else f"`{kind}`"
    return itemised[kind] or by_step[
        step
    ], f"is {label} tokens in `{step}`{prompt}: {now} a call, {_from(total)} {was}"


def _slower_step(before: Ledger, after: Ledger, total: float) -> tuple[float, str]:
    by_step = _deltas(before.by_step(), after.by_step())
    step = _largest(by_step, total)
    return by_step[step], f"is in `{step}` ({numbers.delta('latency_s', by_step[step])} a case)"


def _from(change: float) -> str:
    return "up from" if change > 0 else "down from"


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
