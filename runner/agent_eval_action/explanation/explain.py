"""Why a run differs from its baseline: computed once, for every view."""

from collections.abc import Callable

from agent_eval_action.explanation.attribution import attribute, usage_finding
from agent_eval_action.explanation.differences import differences
from agent_eval_action.explanation.ledger import Ledger
from agent_eval_action.explanation.patterns import Pairs, behaviour_findings
from agent_eval_action.record.model import USAGE_METRICS, Experiment, Run, Trial
from agent_eval_action.summary import Explanation, Metric

# Identical agents differ this much in time from one job to the next, so less is not worth a remark.
MIN_LATENCY_SHIFT = 0.25
MIN_LATENCY_SHIFT_S = 0.05
MIN_SPEND_SHIFT = 0.05  # on a steady agent, one more token is beyond noise


def explain(
    run: Run,
    experiment: Experiment,
    baseline: Run | None,
    earlier: Experiment | None,
    *,
    shared: list[str],
    regressed: list[str],
    metrics: dict[str, Metric],
) -> Explanation:
    """`shared` and `regressed` are case ids. `metrics` say which changes are beyond noise."""
    if not (baseline and earlier):
        return Explanation()
    explanation = Explanation(differences=differences(run, experiment, baseline, earlier))
    cases = [experiment.cases[case] for case in shared]
    # A crashed trial's steps end early, which would read as dropped calls.
    pairs = _keep(
        {case.id: (earlier.cases[case.id].trials, case.trials) for case in cases},
        lambda trial: not (trial.crashed or trial.steps_missing),
    )
    # An approved baseline has scores only.
    if not any(trial.steps for before, _ in pairs.values() for trial in before):
        return explanation
    explanation.findings = behaviour_findings(pairs, set(regressed), {case.id: case.input for case in cases})
    ledgers = {name: found for name in ("cost_usd", "latency_s") if (found := _ledgers(name, pairs))}
    explanation.cost, explanation.latency = (
        attribute(name, *ledgers[name]) if name in ledgers else None for name in ("cost_usd", "latency_s")
    )
    if "cost_usd" not in ledgers and (tokens := _ledgers("tokens", pairs)):
        ledgers["tokens"] = tokens
    for name in USAGE_METRICS:
        if name in ledgers and _moved(name, metrics.get(name), *ledgers[name]):
            explanation.findings += filter(None, [usage_finding(name, *ledgers[name])])
    return explanation


def _keep(pairs: Pairs, usable: Callable[[Trial], bool]) -> Pairs:
    """The usable trials, of the cases that have some on both sides."""
    kept = {
        case: ([*filter(usable, before)], [*filter(usable, after)]) for case, (before, after) in pairs.items()
    }
    return {case: sides for case, sides in kept.items() if all(sides)}


def _ledgers(metric: str, pairs: Pairs) -> tuple[Ledger, Ledger] | None:
    known = _keep(pairs, lambda trial: getattr(trial, metric) is not None).values()
    if not known:
        return None
    return Ledger(metric, [before for before, _ in known]), Ledger(metric, [after for _, after in known])


def _moved(name: str, metric: Metric | None, before: Ledger, after: Ledger) -> bool:
    if metric is None or metric.verdict not in ("worse", "better", "changed"):
        return False
    shift = abs(after.total - before.total)
    if name == "latency_s":
        return shift >= max(MIN_LATENCY_SHIFT * before.total, MIN_LATENCY_SHIFT_S)
    return shift >= MIN_SPEND_SHIFT * before.total
