"""What `compare` takes and gives."""

from dataclasses import dataclass, field, replace

import msgspec

from agent_eval_action.comparison.explanation.case_changes import CaseChanges
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.rules.suspects import Flip
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.findings import Finding
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import Experiment, Run, Side
from agent_eval_action.model.summary import Metric, Status, Suspect


@dataclass(frozen=True)
class Gate:
    """The rules that a run must meet. Those of a pull request's base commit apply as well as its own."""

    policy: Policy
    base_commit: str | None = None
    base_policy: Policy | None = None
    approved: tuple[Run, ...] = ()  # baselines to pass against, besides the main one
    notes: tuple[str, ...] = ()  # on what could not be read

    @property
    def policies(self) -> list[Policy]:
        return [self.policy, *filter(None, [self.base_policy])]


@dataclass(frozen=True)
class BaseRunRequest:
    """Evidence: a run of the base commit, because an older baseline may blame an earlier change."""

    commit: str


@dataclass(frozen=True)
class RerunRequest:
    """Evidence: more trials of one experiment's suspects, on one side."""

    side: Side
    experiment: Experiment  # the candidate's, where re-runs of both sides are recorded
    script: str  # this and `position`: where that side's code has the experiment
    position: int
    flips: list[Flip]
    budget: int  # for all the experiment's re-runs


@dataclass
class ExperimentVerdict:
    """A script that ended before its first experiment has one too, under its path and with no cases."""

    name: str
    script: str
    pair: Pair
    policy: Policy  # as it applies to this experiment
    changes: CaseChanges
    metrics: dict[str, Metric] = field(default_factory=dict)
    flips: list[Flip] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return status_of(self.findings)


@dataclass(frozen=True)
class Verdict:
    candidate: Run
    baseline: Baseline
    gate: Gate
    experiments: list[ExperimentVerdict]
    wanted: BaseRunRequest | list[RerunRequest] | None = None  # the evidence to buy next, if any

    @property
    def findings(self) -> list[Finding]:
        return [finding for experiment in self.experiments for finding in experiment.findings]

    @property
    def status(self) -> Status:
        return status_of(self.findings)

    def accepted(self) -> "Verdict":
        """The verdict once a reviewer has accepted the change."""

        def waived(finding: Finding) -> Finding:
            is_waived = finding.severity == "regression"
            return msgspec.structs.replace(finding, severity="accepted") if is_waived else finding

        experiments = [replace(one, findings=[*map(waived, one.findings)]) for one in self.experiments]
        return replace(self, experiments=experiments)

    def cut_short(self, reason: str) -> "Verdict":
        """An error, because evidence that was still to come might have blocked."""
        stopped = Finding("error", "script_stopped", detail=reason)
        return replace(
            self, experiments=[replace(e, findings=[stopped, *e.findings]) for e in self.experiments]
        )


def status_of(findings: list[Finding]) -> Status:
    if any(finding.severity == "error" for finding in findings):
        return "error"
    return "regression" if any(finding.blocks for finding in findings) else "passed"
