"""A commit as the baseline: its own code, run afresh."""

from dataclasses import replace

from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit, git
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.running.runner import Runner

SAME_SERVER = (
    "A `git:` baseline starts no server, so both sides called the same `agent.url`. "
    "Compare with a stored run or an approved file."
)


def commit_baseline(ref: str, runner: Runner) -> Baseline:
    if not runner.candidate.experiments:
        return Baseline()
    if runner.calls_endpoint:
        runner.notes.append(SAME_SERVER)
    try:
        if not (commit := fetch_commit(ref)):
            raise UserError(f"git could not fetch `{ref}`.")
        run = runner.measure_commit(commit)
    except UserError as error:
        return Baseline("unavailable", str(error))
    if run is None:
        return Baseline("none", f"`{ref[:40]}` has none of these scripts")
    for script in run.scripts.values():
        if script.trouble:
            return Baseline("unavailable", f"`{script.path}` failed on the base commit. {script.trouble}")
    source = "a fresh run of the base commit" if commit.startswith(ref) else f"a fresh run of `{ref}`"
    return Baseline("found", source, (run,), commit, exact=True, distance=0, fresh=True)


def with_rerun_commit(baseline: Baseline, base_commit: str | None, runner: Runner) -> Baseline:
    """Name the commit whose code made the baseline, where running it could tell us anything."""
    if not (run := baseline.run) or runner.calls_endpoint:
        return baseline
    # With uncommitted changes a run is not its commit's; an approved file names only a clean one.
    own = run.git.commit if run.git and (run.git.tree or run.origin == "approved") else None
    commit, candidate = base_commit or own, runner.candidate
    # The same code would behave as the candidate does; what differed was outside the repository.
    same_code = (
        commit
        and candidate.git
        and candidate.git.tree
        and candidate.git.tree == git("rev-parse", f"{commit}^{{tree}}")
    )
    if same_code and baseline.exact is not False and run.scripts.keys() <= candidate.scripts.keys():
        return baseline
    return replace(baseline, rerun_commit=commit)
