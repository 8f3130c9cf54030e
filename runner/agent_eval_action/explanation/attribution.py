"""Split a change in cost or latency into parts that add up to it, and name the largest."""

from math import isclose
from operator import attrgetter

from agent_eval_action.explanation.ledger import NO_MODEL, NOT_ITEMISED, OUTSIDE, Ledger
from agent_eval_action.summary import Attribution, Share
from agent_eval_action.views import numbers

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
