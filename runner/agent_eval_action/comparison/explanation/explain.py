"""Why a run differs from its baseline."""

from collections.abc import Callable

from agent_eval_action.comparison.explanation.attribution import Ledger, attribute, usage_finding
from agent_eval_action.comparison.explanation.patterns import Pairs, behaviour_findings
from agent_eval_action.model.runs import USAGE_METRICS, Dataset, Experiment, Run, Trial, as_text
from agent_eval_action.model.summary import Explanation, Metric
from agent_eval_action.text import listed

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


VALUE_CHARACTERS = 60


def differences(run: Run, experiment: Experiment, baseline: Run, earlier: Experiment) -> list[str]:
    # An unpinned dataset's version is the time of reading, so it matters only where the cases differ.
    old, new = ({key: case.digest for key, case in one.cases.items()} for one in (earlier, experiment))
    before, after = _facts(baseline, earlier, old != new), _facts(run, experiment, old != new)
    found = [
        f"{subject}: {listed(sorted(before[subject]))} → {listed(sorted(now))}."
        for subject, now in after.items()
        if now and before.get(subject) and before[subject] != now
    ]
    if baseline.graders and run.graders and baseline.graders != run.graders:
        found.append("The policy's checks or judges changed.")
    return found


def _facts(run: Run, experiment: Experiment, versioned: bool) -> dict[str, set[str]]:
    trials = [trial for case in experiment.cases.values() for trial in case.trials]
    steps = [step for trial in trials for step in trial.steps]
    script = run.scripts.get(experiment.script)
    dataset = experiment.dataset or run.dataset
    facts = {
        "Models": {step.model for step in steps if step.model},
        "Prompts": {step.prompt for step in steps if step.prompt},
        "Dataset": {_dataset(dataset, versioned)} if dataset else set(),
        "Judge models": {step.model for trial in trials for step in trial.judge_steps if step.model},
        "Langfuse SDK": {script.sdk} if script and script.sdk else set(),
    }
    for key, value in experiment.metadata.items():
        # The `langfuse.` keys name the commit and the job, which always differ.
        if not key.startswith("langfuse.") and len(text := as_text(value)) <= VALUE_CHARACTERS:
            facts[f"Metadata `{key}`"] = {text} if text else set()
    return facts


def _dataset(dataset: Dataset, versioned: bool) -> str:
    return f"{dataset.name}@{dataset.version}" if versioned and dataset.version else dataset.name
