"""The one comparison behind the command, the action, the Python API and the notebooks."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from agent_eval_action.comparison.explanation.case_changes import CaseChanges
from agent_eval_action.comparison.metrics import measure
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.rules import coverage
from agent_eval_action.comparison.rules.limits import check_limits
from agent_eval_action.comparison.rules.regressions import check_changes, gates_on_baseline
from agent_eval_action.comparison.rules.suspects import Confirmation, find_flips
from agent_eval_action.comparison.verdict import (
    BaseRunRequest,
    ExperimentVerdict,
    Gate,
    RerunRequest,
    Verdict,
)
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.findings import Finding
from agent_eval_action.model.policy import ExperimentRules, Policy
from agent_eval_action.model.runs import Experiment, Run, Side
from agent_eval_action.model.summary import Metric


def compare(candidate: Run, baseline: Baseline, gate: Gate) -> Verdict:
    """Apply every rule, and say what evidence is still wanted. No argument is changed, and nothing is paid.

    The baseline should be `comparable` with the candidate.
    """
    if candidate.shard:
        baseline, gate = Baseline(), _for_shard(gate, candidate)
    others = {run.id: run for run in gate.approved if not baseline.run or run.id != baseline.run.id}
    approved = list(others.values())
    experiments = {
        name: _judge(own, candidate, baseline.run, approved, gate)
        for name, own in candidate.experiments.items()
    }
    pairs = [one.pair for one in experiments.values()]
    _add_script_findings(experiments, candidate)
    if not experiments:
        experiments["run"] = _without_cases("run", "", Finding("error", "empty_run"))
    if not candidate.shard:
        first = next(iter(experiments.values()))
        of_run = list(_baseline_findings(candidate, baseline, approved, gate))
        for name, finding in _policy_findings(candidate, pairs, gate):
            (experiments[name].findings if name else of_run).append(finding)
        first.findings[:0] = of_run
    verdicts = list(experiments.values())
    return Verdict(
        candidate, baseline, gate, verdicts, _wanted(verdicts, baseline, gate) if candidate.complete else None
    )


def _for_shard(gate: Gate, shard: Run) -> Gate:
    """Only `merge` sees enough cases to apply a rate or a rule."""
    rates = {
        name: min(p.for_experiment(name).max_error_rate for p in gate.policies) for name in shard.experiments
    }
    tolerant = {name: ExperimentRules(max_error_rate=1) for name, rate in rates.items() if rate}
    return Gate(Policy(experiments=tolerant, group_by=gate.policy.group_by), notes=gate.notes)


def _judge(
    experiment: Experiment, candidate: Run, baseline: Run | None, approved: list[Run], gate: Gate
) -> ExperimentVerdict:
    pair = Pair(experiment, baseline.counterpart(experiment, candidate) if baseline else None)
    policies = [pair.rules(policy) for policy in gate.policies]
    findings = list(coverage.check_cases(experiment, min(policy.max_error_rate for policy in policies)))
    if not experiment.cases and not candidate.shard:
        findings.append(Finding("error", "no_cases"))
    if baseline and pair.baseline is None:
        findings.append(Finding("warning", "new_experiment"))
    verdict = _against(pair, *policies)
    for run in approved:
        if twin := run.counterpart(experiment, candidate):
            further = _against(Pair(experiment, twin), *policies).findings
            verdict.findings += _also(further, verdict.findings, "approved")
    verdict.findings[:0] = findings
    if not any(finding.blocks for finding in verdict.findings):
        verdict.findings += _ungated_losses(verdict, baseline, policies)
    return verdict


def _against(pair: Pair, policy: Policy, base_policy: Policy | None = None) -> ExperimentVerdict:
    """One baseline, under the experiment's own policy and the base commit's."""
    metrics, findings = _under(pair, policy)
    if base_policy and (base_policy.metrics, base_policy.required_cases) != (
        policy.metrics,
        policy.required_cases,
    ):
        base_metrics, further = _under(pair, base_policy)
        for finding in _also([finding for finding in further if finding.blocks], findings, "base_policy"):
            findings.append(finding)
            if finding.metric in base_metrics:
                metrics[finding.metric] = base_metrics[finding.metric]
    if base_policy and (edited := [key for key in pair.edited if key in base_policy.required_cases]):
        findings.append(Finding("regression", "required_edited", names=edited, on_baseline=True))
    flips = find_flips(pair, [policy, *filter(None, [base_policy])])
    suspects = [flip.suspect() for flip in flips]
    if any(finding.severity == "regression" for finding in findings):
        suspects = [suspect for suspect in suspects if suspect.outcome != "inconclusive"]  # nothing to settle
    broken = [suspect for suspect in suspects if suspect.outcome == "broken"]
    for name in dict.fromkeys(suspect.metric for suspect in broken):
        cases = [suspect.case for suspect in broken if suspect.metric == name]
        findings.append(Finding("regression", "broken_cases", name, cases, on_baseline=True))
    changes = CaseChanges(pair, metrics, pair.deciding(policy), [suspect.case for suspect in broken])
    name, script = pair.candidate.name, pair.candidate.script
    return ExperimentVerdict(name, script, pair, policy, changes, metrics, flips, suspects, findings)


def _under(pair: Pair, policy: Policy) -> tuple[dict[str, Metric], list[Finding]]:
    metrics = measure(pair, policy)
    return metrics, [
        *coverage.check_pairing(pair, policy),
        *check_changes(pair, policy, metrics),
        *check_limits(pair, policy, metrics),
    ]


def _also(
    further: list[Finding], known: list[Finding], under: Literal["base_policy", "approved"]
) -> list[Finding]:
    """What another policy or baseline adds. A metric that is blocked already is not reported again.

    It can be accepted by label, even an error: else no pull request could ever retire a rule.
    """
    blocked = {
        (finding.metric, finding.on_baseline) for finding in known if finding.blocks and finding.metric
    }
    return [
        replace(
            finding,
            severity="regression" if finding.blocks else finding.severity,
            under=under,
            # Running the base commit again cannot change what was approved.
            on_baseline=finding.on_baseline and under != "approved",
        )
        for finding in further
        if finding.severity != "note" and finding not in known
        if (finding.metric, finding.on_baseline) not in blocked
    ]


def _ungated_losses(
    verdict: ExperimentVerdict, baseline: Run | None, policies: list[Policy]
) -> Iterator[Finding]:
    if baseline and baseline.origin == "approved" and verdict.changes.newly_failing:
        yield Finding("warning", "approved_now_failing", names=verdict.changes.newly_failing)
    gated = {name for policy in policies for name, rule in policy.metrics.items() if rule.better}
    scores = {name: metric for name, metric in verdict.metrics.items() if metric.kind == "score"}
    if worse := [name for name, metric in scores.items() if metric.verdict == "worse" and name not in gated]:
        yield Finding("warning", "ungated_worse", names=worse)


def _without_cases(name: str, script: str, *findings: Finding) -> ExperimentVerdict:
    pair = Pair(Experiment(name, script), None)
    return ExperimentVerdict(
        name, script, pair, Policy(), CaseChanges(pair, {}, {}, []), findings=list(findings)
    )


def _add_script_findings(experiments: dict[str, ExperimentVerdict], candidate: Run) -> None:
    """How a script ended is said under its last experiment."""
    for path, script in candidate.scripts.items():
        names = {own.position: own.name for own in candidate.experiments.values() if own.script == path}
        last = (
            experiments[names[max(names)]]
            if names
            else experiments.setdefault(path, _without_cases(path, path))
        )
        last.findings += coverage.check_script(script)
        if not (names or script.regression or last.status != "passed"):
            last.findings.append(Finding("warning", "no_experiment", names=[path]))
        if (raised := script.regression) and not candidate.shard:
            concerned = experiments[names[raised.position]] if raised.position in names else last
            concerned.findings.append(
                Finding(
                    "threshold", "script_threshold", raised.metric, [raised.name],
                    value=raised.value, limit=raised.threshold, detail=raised.message,
                )
            )  # fmt: skip


def _baseline_findings(
    candidate: Run, baseline: Baseline, approved: list[Run], gate: Gate
) -> Iterator[Finding]:
    policies = [policy.for_experiment(name) for policy in gate.policies for name in candidate.experiments]
    if baseline.state == "unavailable" and any(map(gates_on_baseline, policies)):
        yield Finding("error", "baseline_unavailable", detail=baseline.source)
    failed = {path for path, script in candidate.scripts.items() if script.failure}
    for run in filter(None, [baseline.run, *approved]):
        matched = {
            twin.name for own in candidate.experiments.values() if (twin := run.counterpart(own, candidate))
        }
        if gone := [
            name for name, own in run.experiments.items() if name not in matched and own.script not in failed
        ]:
            yield Finding("warning", "removed_experiments", names=gone)
        # These are about what was read. A stored run's warnings are about its own job, which is past.
        if run.origin == "langfuse":
            for script in run.scripts.values():
                yield from (Finding("warning", "baseline_warning", detail=text) for text in script.warnings)


def _policy_findings(candidate: Run, pairs: list[Pair], gate: Gate) -> Iterator[tuple[str | None, Finding]]:
    # After a crash, what is missing says nothing about the policy.
    if not candidate.complete or any(
        len(coverage.errored_cases(pair.candidate)) == len(pair.after.cases) for pair in pairs
    ):
        return
    # A `RegressionError` ends its script, and what the policy names may have been next.
    cut_short = any(script.regression for script in candidate.scripts.values())
    own = list(coverage.lacking(pairs, gate.policy))
    yield from (
        (name, replace(finding, severity="warning") if cut_short else finding) for name, finding in own
    )
    if gate.base_policy and gate.base_policy != gate.policy:
        for name, finding in coverage.lacking(pairs, gate.base_policy):
            if (name, finding) not in own:
                yield name, replace(finding, severity="regression", under="base_policy")


def _wanted(
    experiments: list[ExperimentVerdict], baseline: Baseline, gate: Gate
) -> BaseRunRequest | list[RerunRequest] | None:
    """The cheapest evidence first: re-runs of the candidate, then whatever needs the base commit."""
    if reruns := _reruns("candidate", experiments, gate):
        return reruns
    reruns = _reruns("base", experiments, gate)
    blamed = any(finding.blocks and finding.on_baseline for one in experiments for finding in one.findings)
    if (reruns or blamed) and baseline.exact is False and gate.base_commit and baseline.rerun_commit:
        return BaseRunRequest(gate.base_commit)
    return reruns or None


def _reruns(side: Side, experiments: list[ExperimentVerdict], gate: Gate) -> list[RerunRequest]:
    budget = max((policy.confirm_budget for policy in gate.policies if policy.confirm), default=0)
    requests = []
    for one in experiments:
        own, before = one.pair.candidate, one.pair.baseline
        if (
            before
            and one.flips
            and one.status == "passed"
            and Confirmation(own, one.flips, budget).wanted(side)
        ):
            place = before if side == "base" and before.script else own
            requests.append(RerunRequest(side, own, place.script, place.position, one.flips, budget))
    return requests
