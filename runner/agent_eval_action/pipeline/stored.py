"""The jobs that call no script: compare a stored run, or score it again."""

from pathlib import Path

from agent_eval_action.errors import UserError
from agent_eval_action.pipeline import setup
from agent_eval_action.pipeline.baseline import from_references, load, prices_for
from agent_eval_action.pipeline.gate import Gate
from agent_eval_action.pipeline.outputs import command_for, warm_report, write_outputs
from agent_eval_action.pipeline.request import Baseline, Outcome, Request
from agent_eval_action.policy import Policy
from agent_eval_action.record.file import RUN_FILE, run_file, write_run
from agent_eval_action.record.model import Run
from agent_eval_action.scoring.rescore import rescore
from agent_eval_action.summary import BaselineInfo


def compare(request: Request, *, score_again: bool = False) -> Outcome:
    policy, folder = setup.policy_for(request), setup.new_folder(request)
    source, target = run_file(Path(request.paths[0])), folder / RUN_FILE
    gate = Gate(request, policy)
    with warm_report(request) as report:
        run = load(request.paths[0])
        if policy.prices or score_again:
            prices_for(run, policy).price_run(run)
            run.prices = {**run.prices, **policy.prices}
        if score_again:
            rescore(run, policy, prices_for(run, policy))
        run = setup.withheld(run, policy)
        baseline = _baseline(request, policy, run)
        if score_again or source.resolve() != target.resolve():
            write_run(run, target)
        gate.use(run, baseline)
        outcome = Outcome(folder, run, gate.conclude(run))
        outcome.summary.command = command_for(run, request)
        write_outputs(outcome, gate.baseline, report)
    return outcome


def _baseline(request: Request, policy: Policy, run: Run) -> Baseline:
    named = request.baseline
    if callable(named):
        return named()
    if any(reference.startswith("git:") for reference in named):
        raise UserError("A `git:` baseline calls the agent, so only `run` takes it. Give a stored run.")
    if named:
        return from_references(named, policy, like=run)
    return Baseline(BaselineInfo("none" if policy.baseline else "off", "none was given"))
