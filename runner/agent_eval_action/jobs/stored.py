"""The jobs that call no script: compare a stored run, or score it again."""

from pathlib import Path

from agent_eval_action.baselines.sources import from_references, load, names_approved, none_given, prices_for
from agent_eval_action.errors import UserError
from agent_eval_action.jobs import setup
from agent_eval_action.jobs.gate import Gate
from agent_eval_action.jobs.options import Baseline, Outcome, Request
from agent_eval_action.jobs.outputs import command_for, warm_report, write_outputs
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.run_file import RUN_FILE, copy_run, read_run, run_file, write_run
from agent_eval_action.model.runs import Run
from agent_eval_action.scoring.graders.rescoring import rescore


def compare(request: Request, *, score_again: bool = False) -> Outcome:
    policy, folder = setup.policy_for(request), setup.new_folder(request)
    gate = Gate(request, policy)
    with warm_report(request) as report:
        run, source = _prepared(request.paths[0], policy, score_again)
        baseline = _baseline(request, policy, run)
        target = folder / RUN_FILE
        if score_again or run_file(Path(request.paths[0])).resolve() != target.resolve():
            if source:
                copy_run(source, target)
            else:
                write_run(run, target)
        gate.use(run, baseline)
        outcome = Outcome(folder, run, gate.conclude(run))
        outcome.summary.command = command_for(run, request)
        write_outputs(outcome, gate.baseline, report)
    return outcome


def _prepared(reference: str, policy: Policy, score_again: bool) -> tuple[Run, Path | None]:
    """The run under this policy and, where the policy changes nothing in it, its file."""
    source = run_file(Path(reference))
    if source.is_file() and not names_approved(reference) and not score_again:
        run = read_run(source, brief=True)
        if policy.prices.items() <= run.prices.items() and setup.withheld(run, policy) == run:
            return run, source
    run = load(reference)
    if policy.prices or score_again:
        prices_for(run, policy).price_run(run)
        run.prices = {**run.prices, **policy.prices}
    if score_again:
        rescore(run, policy, prices_for(run, policy))
    return setup.withheld(run, policy), None


def _baseline(request: Request, policy: Policy, run: Run) -> Baseline:
    named = request.baseline
    if callable(named):
        return named()
    if any(reference.startswith("git:") for reference in named):
        raise UserError("A `git:` baseline calls the agent, so only `run` takes it. Give a stored run.")
    if named:
        return from_references(named, policy, like=run)
    return none_given(policy)
