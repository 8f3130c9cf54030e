"""The rules that rest on a baseline: a drop beyond noise, and any drop where nothing is random."""

from collections.abc import Iterator

from agent_eval_action.comparison.pairing import Pair, exceeds, loss
from agent_eval_action.model.policy import MetricRule, Policy
from agent_eval_action.model.summary import Metric
from agent_eval_action.model.verdict import Finding
from agent_eval_action.reports import numbers
from agent_eval_action.reports.numbers import count
from agent_eval_action.text import listed

USAGE_TOLERANCE = "10%"


def gates_on_baseline(policy: Policy) -> bool:
    return any(rule.better and name != "latency_s" for name, rule in policy.metrics.items())


def allowance(tolerance: float | str | None, baseline: float) -> float:
    """A tolerance in the metric's own unit."""
    if isinstance(tolerance, str):
        return float(tolerance.removesuffix("%")) / 100 * abs(baseline)
    return tolerance or 0.0


def check_changes(pair: Pair, policy: Policy, metrics: dict[str, Metric]) -> Iterator[Finding]:
    compared = []
    for name, metric in metrics.items():
        if (rule := policy.metrics.get(name)) is None or rule.better is None:
            continue
        if not metric.gated:
            yield from _ungated(name, rule, metric)
        elif metric.delta is not None:
            compared.append(name)
            yield from _mean_change(name, rule, metric, pair)
            if metric.kind != "run":
                yield from _case_changes(name, rule, pair)
        elif metric.kind == "score" and metric.verdict == "untested":
            text = f"`{name}` cannot be compared: no case has it both here and in the baseline."
            yield Finding("error", f"{text} Check its evaluator.", name)
        elif pair.shared and metric.baseline is None and metric.value is not None:
            yield Finding("warning", f"`{name}` was not compared: the baseline has no value for it.")
    yield from _too_few_cases(pair, metrics, compared)


def _too_few_cases(pair: Pair, metrics: dict[str, Metric], compared: list[str]) -> Iterator[Finding]:
    """One warning for all such scores, so that it cannot bury the verdict."""
    blind = {
        name: metrics[name].paired
        for name in compared
        if metrics[name].detectable is None
        and metrics[name].verdict == "within_noise"
        and pair.pass_fail(name)
    }
    if blind:
        cases = ("up to " if len(set(blind.values())) > 1 else "") + count(max(blind.values()), "case")
        text = f"With {cases}, no drop in {listed(list(blind), 3)} can stand out from noise."
        yield Finding("warning", f"{text} Add cases or trials, or set `min` or `deterministic`.")


def _ungated(name: str, rule: MetricRule, metric: Metric) -> Iterator[Finding]:
    """A run-level score with no tolerance, or latency."""
    if metric.verdict == "worse":
        yield Finding("warning", f"{_moved(name, metric)}. Only a ceiling on latency blocks.")
    if any(limit is not None for limit in (rule.min, rule.max, rule.case_max, rule.p95_max)):
        return
    if metric.kind == "run":
        text = f"`{name}` is one number a run, so it cannot be tested."
        yield Finding("warning", f"{text} Gate it with `tolerance`, `min` or `max`.")
    else:
        text = f"`{name}` varies too much between jobs to block. Give it a `max` or `p95_max` to gate it."
        yield Finding("note", text)


def _moved(name: str, metric: Metric) -> str:
    assert metric.baseline is not None and metric.paired_value is not None
    before, after = numbers.apart(name, metric.baseline, metric.paired_value)
    return f"`{name}` {'rose' if metric.paired_value > metric.baseline else 'fell'} from {before} to {after}"


def _mean_change(name: str, rule: MetricRule, metric: Metric, pair: Pair) -> Iterator[Finding]:
    assert rule.better and metric.delta is not None
    assert metric.baseline is not None and metric.paired_value is not None
    tolerance = USAGE_TOLERANCE if rule.tolerance is None and metric.kind == "usage" else rule.tolerance
    allowed = allowance(tolerance, metric.baseline)
    if rule.deterministic and pair.pass_fail(name) and metric.paired:
        metric.detectable = 1 / metric.paired
    elif metric.detectable is not None:
        metric.detectable = max(metric.detectable, allowed)
    worse = exceeds(loss(metric.paired_value, rule.better), loss(metric.baseline, rule.better))
    if not (worse if metric.kind == "run" else metric.verdict == "worse"):
        return
    if metric.relative is not None and isinstance(tolerance, str):
        blocks = exceeds(loss(metric.relative, rule.better), allowance(tolerance, 1))
    else:
        blocks = exceeds(loss(metric.delta, rule.better), allowed)
    moved = _moved(name, metric)
    limit = f"its tolerance of {tolerance if isinstance(tolerance, str) else numbers.value(name, allowed)}"
    if not blocks:
        metric.note = metric.note or f"within {limit}"
        return
    beyond = [*(["noise"] if metric.kind != "run" else []), *([limit] if tolerance else [])]
    text = f"{moved}, beyond {' and '.join(beyond)}." if beyond else f"{moved}."
    yield Finding("regression", text, name, on_baseline=True)


def _case_changes(name: str, rule: MetricRule, pair: Pair) -> Iterator[Finding]:
    assert rule.better
    before, after = pair.before.by_case(name), pair.after.by_case(name)
    unscored = [
        key for key in pair.shared if key in before and key not in after and key not in pair.after.crashes
    ]
    if unscored:
        text = f"`{name}` is missing on {count(len(unscored), 'case')} that had it in the baseline"
        yield Finding("warning", f"{text}: {listed(unscored)}.")
    if not rule.deterministic:
        return
    after = pair.counting_crashes(name, rule.better)
    worse = [
        key
        for key in pair.shared
        if key in before
        and key in after
        and exceeds(
            loss(after[key], rule.better),
            loss(before[key], rule.better) + allowance(rule.tolerance, before[key]),
        )
    ]
    if worse:
        text = f"`{name}` is declared deterministic and got worse on {count(len(worse), 'case')}"
        yield Finding("regression", f"{text}: {listed(worse)}.", name, on_baseline=True)
