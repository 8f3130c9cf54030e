"""From a run, its baseline and the policy to the `Summary` that every view shows."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from agent_eval_action.baselines.approved import ID_PREFIX, UNDATED
from agent_eval_action.comparison.explanation import tallies
from agent_eval_action.comparison.explanation.case_changes import CaseChanges
from agent_eval_action.comparison.explanation.explain import explain
from agent_eval_action.comparison.explanation.tallies import break_down
from agent_eval_action.comparison.metrics import measure
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.rules.coverage import check_pairing, lacking
from agent_eval_action.comparison.rules.failures import check_cases, check_script, threshold_missed
from agent_eval_action.comparison.rules.limits import check_limits
from agent_eval_action.comparison.rules.regressions import check_changes, gates_on_baseline
from agent_eval_action.comparison.rules.suspects import BASE_PASSES, find_flips
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import LANGFUSE_ID_PREFIX, Run
from agent_eval_action.model.summary import (
    SUMMARY_FORMAT,
    BaselineInfo,
    ExperimentSummary,
    Metric,
    Status,
    Summary,
    Suspect,
)
from agent_eval_action.model.verdict import Finding
from agent_eval_action.reports.links import experiment_url
from agent_eval_action.reports.numbers import count
from agent_eval_action.text import listed

BASE_POLICY = "Under the base branch's policy: "
APPROVED = "Against the approved baseline: "


@dataclass
class Ruling:
    metrics: dict[str, Metric]
    findings: list[Finding]
    suspects: list[Suspect]


def rule(pair: Pair, own: Policy, base: Policy | None, approved: Sequence[Pair]) -> Ruling:
    """The policies are this experiment's. A rule that several sources break is reported once."""
    ruling = _against(pair, own, base)
    for other in approved:
        blocked = {(finding.metric, finding.on_baseline) for finding in ruling.findings if finding.blocks}
        said = {finding.text for finding in ruling.findings}
        further = _against(other, own, base)
        ruling.findings += [
            # Running the base commit again cannot change what was approved, so this is not `on_baseline`.
            dataclasses.replace(inherited(finding, APPROVED), on_baseline=False)
            for finding in further.findings
            if finding.kind != "note"
            and finding.text not in said
            and not (finding.metric and (finding.metric, finding.on_baseline) in blocked)
        ]
    return ruling


def inherited(finding: Finding, source: str) -> Finding:
    """What the base commit objects to can be accepted: else no pull request could ever retire a rule."""
    return dataclasses.replace(
        finding, kind="regression" if finding.blocks else finding.kind, text=source + finding.text
    )


def _against(pair: Pair, own: Policy, base: Policy | None) -> Ruling:
    metrics, findings = _under(pair, own)
    if base and (base.metrics, base.required_cases) != (own.metrics, own.required_cases):
        base_metrics, base_findings = _under(pair, base)
        blocked = {finding.metric for finding in findings if finding.blocks}
        for finding in base_findings:
            if (
                finding.blocks
                and finding not in findings
                and not (finding.metric and finding.metric in blocked)
            ):
                findings.append(inherited(finding, BASE_POLICY))
                if finding.metric in base_metrics:
                    metrics[finding.metric] = base_metrics[finding.metric]
    if base and (edited := [key for key in pair.edited if key in base.required_cases]):
        text = f"{count(len(edited), 'case')} that the base branch requires changed: {listed(edited)}."
        findings.append(Finding("regression", text, on_baseline=True))
    suspects = [flip.suspect() for flip in find_flips(pair, [own, base] if base else [own])]
    if any(finding.kind == "regression" for finding in findings):
        suspects = [suspect for suspect in suspects if suspect.outcome != "inconclusive"]  # nothing to settle
    return Ruling(metrics, [*findings, *_broken(suspects)], suspects)


def _under(pair: Pair, policy: Policy) -> tuple[dict[str, Metric], list[Finding]]:
    metrics = measure(pair, policy)
    findings = [
        *check_pairing(pair, policy),
        *check_changes(pair, policy, metrics),
        *check_limits(pair, policy, metrics),
    ]
    return metrics, findings


def _broken(suspects: list[Suspect]) -> Iterator[Finding]:
    broken: dict[str, list[str]] = {}
    for suspect in suspects:
        if suspect.outcome == "broken":
            broken.setdefault(suspect.metric, []).append(suspect.case)
    for name, cases in broken.items():
        text = f"{count(len(cases), 'case')} broke on `{name}`: {listed(cases)}"
        evidence = f"failed every trial here and passed {BASE_PASSES + 1} in a row on the baseline"
        yield Finding("regression", f"{text} {evidence}.", name, on_baseline=True)


def summarize(
    run: Run,
    baseline: Run | None,
    policy: Policy,
    *,
    info: BaselineInfo | None = None,
    base_policy: Policy | None = None,
    approved: Sequence[Run] = (),
    accepted: bool = False,
) -> Summary:
    """`base_policy` and `approved` come from the base commit, and apply as well as the run's own."""
    info = info or _info(baseline)
    if run.shard:
        baseline, approved = None, ()
    others: list[Run] = []
    for other in approved:
        if other.id not in {known.id for known in (*others, baseline) if known}:
            others.append(other)
    pairs = [
        Pair(own, baseline.counterpart(own, run) if baseline else None) for own in run.experiments.values()
    ]
    summaries: dict[str, ExperimentSummary] = {}
    findings: dict[str | None, list[Finding]] = defaultdict(list)  # under None: about the whole run
    for pair in pairs:
        name = pair.experiment.name
        summaries[name] = ExperimentSummary(name, "passed", script=pair.experiment.script)
        twins = [Pair(pair.experiment, twin) for r in others if (twin := r.counterpart(pair.experiment, run))]
        findings[name] += _assess(summaries[name], pair, twins, run, baseline, policy, base_policy)
    for name, finding in _script_findings(run, summaries):
        findings[name].append(finding)
    if not summaries:
        summaries["run"] = ExperimentSummary("run", "error")
        findings[None].append(Finding("error", "The run holds no script and no experiment."))
    if not run.shard:
        findings[None] += _baseline_findings(run, [baseline, *others], info, policy, base_policy)
        # After a crash, what is missing says nothing about the policy.
        if run.complete and all(summaries[pair.experiment.name].scored for pair in pairs):
            for concerned, finding in _policy_findings(run, pairs, policy, base_policy):
                findings[concerned].append(finding)
    findings[next(iter(summaries))][:0] = findings[None]
    for name, summary in summaries.items():
        _conclude(summary, findings[name], accepted)
    experiments = list(summaries.values())
    return Summary(
        format=SUMMARY_FORMAT,
        status=_status(any(e.has_error for e in experiments), any(e.has_regression for e in experiments)),
        experiments=experiments,
        created_at=run.created_at,
        commit=run.git.commit if run.git else None,
        baseline=replace(info, created_at=None) if info.created_at == UNDATED else info,
        shard=run.shard,
        case_text=run.case_text,
    )


def cut_short(summary: Summary, reason: str) -> None:
    """Mark a verdict that was reached before all its evidence was in."""
    summary.status = "error"
    for experiment in summary.experiments:
        experiment.status, experiment.has_error, experiment.incomplete = "error", True, True
        experiment.reasons.insert(0, reason)


def _info(baseline: Run | None) -> BaselineInfo:
    if baseline is None:
        return BaselineInfo()
    commit = baseline.git.commit if baseline.git else None
    return BaselineInfo("found", "the given run", commit, baseline.created_at, pooled=baseline.pooled)


def _assess(
    summary: ExperimentSummary,
    pair: Pair,
    approved: list[Pair],
    run: Run,
    baseline: Run | None,
    policy: Policy,
    base_policy: Policy | None,
) -> list[Finding]:
    own, base = pair.rules(policy), base_policy and pair.rules(base_policy)
    max_error_rate = min(own.max_error_rate, (base or own).max_error_rate)
    if run.shard:
        # Only `merge` sees enough cases to apply a rate or a rule.
        own, base, max_error_rate = Policy(group_by=own.group_by), None, float(max_error_rate > 0)
    findings = list(check_cases(summary, pair.experiment, max_error_rate))
    if not pair.experiment.cases and not run.shard:
        findings.append(Finding("error", "The experiment has no cases. Check its dataset or `data`."))
    if baseline and pair.earlier is None:
        findings.append(Finding("warning", "The baseline has no such experiment, so nothing was compared."))
    ruling = rule(pair, own, base, approved)
    _fill(summary, pair, ruling, run, baseline, own)
    findings += ruling.findings
    is_approved = baseline and baseline.id.startswith(ID_PREFIX)
    if is_approved and summary.newly_failing and not any(finding.blocks for finding in findings):
        text = f"{count(len(summary.newly_failing), 'case')} passed when approved and failed here"
        advice = (
            "To block on any such case, give its score `better` and `deterministic = true` in the policy."
        )
        findings.append(Finding("warning", f"{text}: {listed(summary.newly_failing)}. {advice}"))
    ruled = {name for each in (own, base) if each for name, stated in each.metrics.items() if stated.better}
    worse = [
        n for n, m in ruling.metrics.items() if m.kind == "score" and m.verdict == "worse" and n not in ruled
    ]
    if worse and not any(finding.blocks for finding in findings):
        text = f"{listed(worse, 3)} got worse, beyond noise."
        findings.append(Finding("warning", f"{text} To block on a score, give it `better` in the policy."))
    return findings


def _fill(
    summary: ExperimentSummary, pair: Pair, ruling: Ruling, run: Run, baseline: Run | None, policy: Policy
) -> None:
    experiment, deciding = pair.experiment, pair.deciding(policy)
    outcomes = {suspect.case: suspect.outcome for suspect in ruling.suspects}
    broken = [key for key, outcome in outcomes.items() if outcome == "broken"]
    cases = CaseChanges(pair, ruling.metrics, deciding, broken)
    summary.metrics, summary.suspects = ruling.metrics, ruling.suspects
    summary.added, summary.removed, summary.edited = pair.added, pair.removed, pair.edited
    summary.newly_failing, summary.fixed = cases.having("broken", "newly_failing"), cases.having("fixed")
    cleared = [key for key, outcome in outcomes.items() if outcome == "flaky"]
    summary.flaky = list(dict.fromkeys(tallies.flaky(pair, deciding) + cleared))
    summary.trials = max((case.planned for case in experiment.cases.values()), default=run.trials)
    summary.reruns = sum(len(c.candidate_reruns) + len(c.base_reruns) for c in experiment.cases.values())
    summary.categories = tallies.categories(pair)
    summary.pass_k = tallies.pass_k(pair, policy)
    summary.judge_cost_usd = tallies.judge_cost(experiment)
    summary.total_cost_usd = tallies.total_cost(experiment)
    summary.rows = cases.rows(run, baseline)
    summary.langfuse_url = experiment_url(experiment, pair.earlier)
    summary.explanation = explain(
        run,
        experiment,
        baseline,
        pair.earlier,
        shared=pair.shared,
        regressed=summary.newly_failing or cases.having("worse"),
        metrics=ruling.metrics,
    )
    if run.case_text:
        summary.explanation.groups = break_down(pair, ruling.metrics, policy.group_by)


def _script_findings(run: Run, summaries: dict[str, ExperimentSummary]) -> Iterator[tuple[str, Finding]]:
    """A script's fate goes to its last experiment. A script with none is added to `summaries`."""
    for path, script in run.scripts.items():
        names = {own.position: own.name for own in run.experiments.values() if own.script == path}
        last = names[max(names)] if names else path
        summaries.setdefault(last, ExperimentSummary(path, "passed", script=path))
        findings = list(check_script(summaries[last], script))
        if not (names or script.regression or any(finding.blocks for finding in findings)):
            findings.append(Finding("warning", f"`{path}` ran no experiment, so nothing was measured."))
        yield from ((last, finding) for finding in findings)
        if (regression := script.regression) and not run.shard:
            concerned = last if regression.position is None else names.get(regression.position, last)
            yield concerned, threshold_missed(regression)


def _baseline_findings(
    run: Run, baselines: list[Run | None], info: BaselineInfo, policy: Policy, base_policy: Policy | None
) -> Iterator[Finding]:
    policies = [
        each.for_experiment(name) for each in (policy, base_policy) if each for name in run.experiments
    ]
    if info.state == "unavailable" and any(map(gates_on_baseline, policies)):
        text = "The policy gates against a baseline, which could not be fetched"
        yield Finding("error", f"{text}: {info.source}" if info.source else f"{text}.")
    for baseline in filter(None, baselines):
        matched = {twin.name for own in run.experiments.values() if (twin := baseline.counterpart(own, run))}
        failed = {path for path, script in run.scripts.items() if script.failure}
        gone = [n for n, one in baseline.experiments.items() if n not in matched and one.script not in failed]
        if gone:
            text = f"This run lacks {count(len(gone), 'experiment')} that the baseline has"
            yield Finding("warning", f"{text}: {listed(gone)}.")
        # These are about what was read. A stored run's warnings are about its own job, which is past.
        if baseline.id.startswith(LANGFUSE_ID_PREFIX):
            for script in baseline.scripts.values():
                yield from (Finding("warning", f"In the baseline: {text}") for text in script.warnings)


def _policy_findings(
    run: Run, pairs: list[Pair], policy: Policy, base_policy: Policy | None
) -> Iterator[tuple[str | None, Finding]]:
    # A `RegressionError` ends its script, and what the policy names may have been next.
    cut_short = any(script.regression for script in run.scripts.values())
    own = list(lacking(pairs, policy))
    for name, thing, hint in own:
        text = f"The run lacks {thing}, which the policy names. {hint}"
        yield name, Finding("warning" if cut_short else "error", text)
    if base_policy and base_policy != policy:
        for name, thing, hint in lacking(pairs, base_policy):
            if (name, thing, hint) not in own:
                yield name, inherited(Finding("error", f"The run lacks {thing}."), BASE_POLICY)


def _conclude(summary: ExperimentSummary, findings: list[Finding], accepted: bool) -> None:
    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(finding.text for finding in findings if finding.kind == kind))

    standing = [f for f in findings if f.kind == "threshold" or (f.kind == "regression" and not accepted)]
    for finding in standing:
        if finding.metric in summary.metrics:
            summary.metrics[finding.metric].blocks = True
    summary.reasons = texts("error") + texts("threshold") + ([] if accepted else texts("regression"))
    summary.accepted = texts("regression") if accepted else []
    summary.warnings, summary.notes = texts("warning"), texts("note")
    summary.has_error, summary.has_regression = bool(texts("error")), bool(standing)
    summary.baseline_blocks = any(finding.on_baseline for finding in standing)
    summary.status = _status(summary.has_error, summary.has_regression)


def _status(has_error: bool, has_regression: bool) -> Status:
    return "error" if has_error else "regression" if has_regression else "passed"
