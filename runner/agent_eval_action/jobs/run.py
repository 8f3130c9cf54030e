"""The main job: run scripts, compare, gate, and write everything."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from agent_eval_action.baselines import local as history
from agent_eval_action.baselines.sources import from_references, names_approved, none_given
from agent_eval_action.comparison.compare import cut_short
from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit
from agent_eval_action.home import HOME
from agent_eval_action.jobs import setup
from agent_eval_action.jobs.gate import Gate
from agent_eval_action.jobs.options import Baseline, Outcome, Request
from agent_eval_action.jobs.outputs import command_for, warm_report, write_outputs
from agent_eval_action.jobs.settle import BASE_JOURNAL, Settler
from agent_eval_action.log import log
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.run_file import RUN_FILE, Journal, read_run, write_run
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import BaselineInfo
from agent_eval_action.reports.notebook.process import BASELINE_FILE
from agent_eval_action.running.launcher import Launcher
from agent_eval_action.running.plans import Measure
from agent_eval_action.running.runner import bench_for, measure
from agent_eval_action.running.script_pass import CANCELLED

# What must be equal for stored trials to stand in for new ones, and how to say so.
SAME_TO_RESUME = {
    "code": "other code",
    "dataset": "another dataset",
    "trials": "another number of trials",
    "shard": "another shard",
    "graders": "other checks or judges",
    "case_text": "another `case_text` setting",
}


def run(request: Request) -> Outcome:
    policy = setup.policy_for(request)
    scripts = setup.scripts_for(request, policy)
    launcher = setup.launcher_for(request, policy)
    record = setup.new_run(request, policy, launcher, scripts)
    folder = _folder_to_resume(request, record) if request.resume else setup.new_folder(request)
    if request.resume and (folder / RUN_FILE).exists():
        record = _to_resume(folder, record, policy)
        if record.complete:
            log(f"{folder} has no case left to run. To run any again, even a crashed one, drop --resume.\n")
    outcome = evaluate(request, policy, launcher, record, folder)
    history.remember(outcome)
    return outcome


def evaluate(
    request: Request, policy: Policy, launcher: Launcher, record: Run, folder: Path, shards: Run | None = None
) -> Outcome:
    """Take a new or stored run to its verdict. With `shards`, their trials stand in for the agent."""
    find_baseline = _baseline_finder(request, policy, record, folder)
    gate = Gate(request, policy)
    with bench_for(record, policy, setup.secrets_for(request)) as bench, warm_report(request) as report:
        if not (request.resume and (folder / RUN_FILE).exists()):
            write_run(record, folder / RUN_FILE)
            (folder / BASE_JOURNAL).unlink(missing_ok=True)
        elif (folder / BASELINE_FILE).exists() and not (folder / BASE_JOURNAL).exists():
            shutil.copyfile(folder / BASELINE_FILE, folder / BASE_JOURNAL)  # the base may be paid for already
        with closing(Journal(record, folder / RUN_FILE)) as journal:
            settler = Settler(journal, launcher, bench, gate, folder, request.base_commit)
            measure(journal, launcher, bench, Measure(journal, policy, shards))
            gate.use(record, find_baseline(settler))
            summary = gate.conclude(record, settler.settle())
        if bench.limits.cancelled and record.complete:
            cut_short(summary, CANCELLED)  # the re-runs that were still to come might have blocked
        summary.command = command_for(record, request)
        outcome = Outcome(folder, record, summary)
        write_outputs(outcome, gate.baseline, None if bench.limits.cancelled else report)
    if gate.info.state != "unavailable" and not bench.limits.cancelled:
        (folder / BASE_JOURNAL).unlink(missing_ok=True)
    return outcome


def _baseline_finder(
    request: Request, policy: Policy, record: Run, folder: Path
) -> Callable[[Settler], Baseline]:
    """Does now what may fail on a typing mistake, before any agent call. The rest waits for the run."""
    named = request.baseline
    if record.shard or named == ["none"]:
        return lambda settler: Baseline(BaselineInfo("off"))
    if callable(named):
        search = ThreadPoolExecutor(1).submit(named)
        return lambda settler: search.result()
    if not named and request.resume and record.complete and (folder / BASELINE_FILE).exists():
        kept = Baseline(
            BaselineInfo("found", "the baseline it had before"), [read_run(folder / BASELINE_FILE)]
        )
        return lambda settler: kept
    if not named and history.is_local():
        return lambda settler: history.last_passing(record, policy)
    if not named:
        return lambda settler: none_given(policy)
    if named[0].startswith("git:"):
        ref = named[0].removeprefix("git:")
        if ref != request.base_commit and not fetch_commit(ref):
            raise UserError(f"git knows no commit `{ref}`. Check the name, and that this is a git checkout.")
        return lambda settler: settler.run_base(ref) if record.experiments else Baseline(BaselineInfo("off"))
    found = from_references(named, policy)
    if names_approved(named[0]):  # it is read again, in the light of the run's own scores
        return lambda settler: from_references(named, policy, like=record)
    return lambda settler: found


def _folder_to_resume(request: Request, fresh: Run) -> Path:
    if request.out:
        return setup.new_folder(request)
    for folder in sorted(HOME.glob("runs/*"), reverse=True):
        stored = read_run(folder, brief=True) if (folder / RUN_FILE).exists() else None
        if stored and (stored.scripts.keys(), stored.shard) == (fresh.scripts.keys(), fresh.shard):
            return folder
    raise UserError(
        "There is no run of these scripts to resume. Name its folder with --out, or drop --resume."
    )


def _to_resume(folder: Path, fresh: Run, policy: Policy) -> Run:
    stored = read_run(folder, brief=not policy.judges)
    for name, difference in SAME_TO_RESUME.items():
        if getattr(stored, name) != getattr(fresh, name):
            raise UserError(f"Cannot resume {folder}: it was made with {difference}. Start a new run.")
    return stored
