"""The one loop that buys evidence: compare, pay for what is still wanted, and compare again."""

from dataclasses import replace

from agent_eval_action.baselines.commit import commit_baseline, with_rerun_commit
from agent_eval_action.baselines.comparable import comparable
from agent_eval_action.comparison.compare import compare
from agent_eval_action.comparison.verdict import BaseRunRequest, Gate, RerunRequest, Verdict
from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.running.budget import CANCELLED
from agent_eval_action.running.runner import Runner


def settle(runner: Runner, found: Baseline, gate: Gate) -> Verdict:
    candidate, budget = runner.candidate, runner.state.budget
    baseline = _prepared(found, gate, runner)
    verdict = compare(candidate, baseline, gate)
    worth_asking = True
    while verdict.wanted and worth_asking and not budget.stopped:
        if isinstance(verdict.wanted, BaseRunRequest):
            baseline = _true_base(verdict.wanted, baseline, gate, runner)
        else:
            worth_asking = _rerun(verdict.wanted, baseline, gate, runner)
        verdict = compare(candidate, baseline, gate)
    return verdict.cut_short(CANCELLED) if budget.cancelled and candidate.complete else verdict


def _prepared(found: Baseline, gate: Gate, runner: Runner) -> Baseline:
    baseline = comparable(found, runner.candidate, gate.policy, runner.state.budget, gate.base_commit)
    return with_rerun_commit(baseline, gate.base_commit, runner)


def _true_base(request: BaseRunRequest, inexact: Baseline, gate: Gate, runner: Runner) -> Baseline:
    if (base := _prepared(commit_baseline(request.commit, runner), gate, runner)).runs:
        return base
    runner.notes.append(
        "The baseline is not the base commit's own, so an earlier change may be the cause. "
        f"The base could not be run: {base.source}"
    )
    return replace(inexact, rerun_commit=None)


def _rerun(requests: list[RerunRequest], baseline: Baseline, gate: Gate, runner: Runner) -> bool:
    if requests[0].side == "candidate":
        return runner.rerun(requests, runner.candidate)
    try:
        if baseline.run and baseline.rerun_commit and (commit := fetch_commit(baseline.rerun_commit)):
            return runner.rerun(requests, baseline.run, commit)
        runner.notes.append(
            "Flipped cases stay inconclusive: the baseline has no commit of its own to re-run. "
            "Give their score `deterministic = true`"
            + ("." if runner.calls_endpoint or gate.base_commit else ", or use `--baseline git:REF`.")
        )
    except UserError as error:
        runner.notes.append(str(error))
    return False
