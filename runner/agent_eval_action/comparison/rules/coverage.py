"""Whether the run covers what the policy names and what the baseline held."""

from collections.abc import Iterator, Sequence

from agent_eval_action.comparison.pairing import MAX_METRICS, Pair, read
from agent_eval_action.comparison.rules.regressions import gates_on_baseline
from agent_eval_action.errors import suggest
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import USAGE_METRICS, Experiment, Trial
from agent_eval_action.model.verdict import Finding
from agent_eval_action.reports.numbers import count
from agent_eval_action.text import listed


def check_pairing(pair: Pair, policy: Policy) -> Iterator[Finding]:
    if pair.after.surplus:
        text = f"The experiment has over {MAX_METRICS} score names, such as `{pair.after.surplus[0]}`."
        yield Finding("error", f"{text} Give a score the same name on every case.")
    if pair.earlier is None:
        return
    if pair.removed:
        text = f"This run lacks {count(len(pair.removed), 'case')} that the baseline has"
        yield Finding("warning", f"{text}: {listed(pair.removed)}.")
    if pair.edited:
        text = f"{count(len(pair.edited), 'case')} edited since the baseline, so not compared"
        yield Finding("warning", f"{text}: {listed(pair.edited)}.")
    if pair.added:
        yield Finding("note", f"{count(len(pair.added), 'new case')}, not compared: {listed(pair.added)}.")
    if lost := [key for key in pair.before.crashes if key in pair.after.cases and not pair.before.means[key]]:
        yield Finding("note", f"{count(len(lost), 'case')} crashed in the baseline, so not compared.")
    if pair.after.trials and not pair.shared:
        text = "No case can be compared with the baseline. Give cases a stable `metadata.case_id`"
        yield Finding(
            "error" if gates_on_baseline(policy) else "warning", f"{text}, or use a newer baseline."
        )
    if _regraded(pair.experiment, pair.earlier):
        yield Finding("warning", "The evaluators differ from the baseline's, so a change may be theirs.")


def _regraded(now: Experiment, then: Experiment) -> bool:
    versions = [
        (now.evaluators, then.evaluators),
        (now.metadata.get("evaluator_version"), then.metadata.get("evaluator_version")),
    ]
    return any(new and old and str(new) != str(old) for new, old in versions)


def lacking(pairs: Sequence[Pair], policy: Policy) -> Iterator[tuple[str | None, str, str]]:
    """What the policy names and the run lacks: the experiment concerned, the thing, and the nearest name."""
    known = {
        experiment.name for pair in pairs for experiment in (pair.experiment, pair.earlier) if experiment
    }
    for name in policy.experiments:
        if name not in known:
            yield None, f"the experiment `{name}`", suggest(name, known)
    metrics = {pair: _metric_names(pair.experiment, pair.after.names) for pair in pairs}
    all_metrics = {name for names in metrics.values() for name in names}
    all_cases = {key for pair in pairs for key in pair.after.cases}
    # A top-level rule need fit only one experiment, and each that it fitted in the baseline.
    for name in policy.metrics:
        if name not in all_metrics:
            yield None, f"a numeric or boolean score `{name}`", suggest(name, all_metrics)
    for key in policy.required_cases:
        if key not in all_cases:
            yield None, f"the required case `{key}`", suggest(key, all_cases)
    for pair in pairs:
        rules = pair.rules(policy)
        had = _metric_names(pair.earlier, pair.before.names) if pair.earlier else set()
        for name in rules.metrics:
            top_level = policy.metrics.get(name) == rules.metrics[name]
            if name not in metrics[pair] and (not top_level or (name in had and name in all_metrics)):
                yield (
                    pair.experiment.name,
                    f"a numeric or boolean score `{name}`",
                    suggest(name, metrics[pair]),
                )
        for key in rules.required_cases:
            top_level = key in policy.required_cases
            if key not in pair.after.cases and (
                not top_level or (key in pair.before.cases and key in all_cases)
            ):
                yield pair.experiment.name, f"the required case `{key}`", suggest(key, pair.after.cases)


def _metric_names(experiment: Experiment, of_cases: list[str]) -> set[str]:
    of_run = read(Trial(scores=experiment.run_scores))
    return {*USAGE_METRICS, *of_cases, *of_run, *(f"{name} (run)" for name in of_run if name in of_cases)}
