"""Every rule that can block one experiment, under each policy and baseline that applies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from agent_eval_action.comparison.changes import check_changes
from agent_eval_action.comparison.coverage import check_pairing
from agent_eval_action.comparison.findings import Finding
from agent_eval_action.comparison.limits import check_limits
from agent_eval_action.comparison.metrics import measure
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.suspects import BASE_PASSES, find_flips
from agent_eval_action.policy import Policy
from agent_eval_action.summary import Metric, Suspect
from agent_eval_action.views.numbers import count
from agent_eval_action.views.text import listed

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
            replace(inherited(finding, APPROVED), on_baseline=False)
            for finding in further.findings
            if finding.kind != "note"
            and finding.text not in said
            and not (finding.metric and (finding.metric, finding.on_baseline) in blocked)
        ]
    return ruling


def inherited(finding: Finding, source: str) -> Finding:
    """What the base commit objects to can be accepted: else no pull request could ever retire a rule."""
    return replace(finding, kind="regression" if finding.blocks else finding.kind, text=source + finding.text)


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
