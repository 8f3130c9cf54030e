"""Gathers what a run is judged against: its policy and baseline, and those of the base commit."""

import os
from pathlib import Path

from agent_eval_action.baselines.approved import is_approved, parse_approved, read_approved
from agent_eval_action.baselines.sources import stored_baseline
from agent_eval_action.comparison.verdict import Gate
from agent_eval_action.errors import UserError
from agent_eval_action.git import fetch_commit, git_bytes
from agent_eval_action.home import PROJECT
from agent_eval_action.jobs.setup import Options, wrong_folder
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import POLICY_FILE, Policy, parse_policy
from agent_eval_action.model.runs import Run

NO_BASE = (
    "The base commit could not be fetched, so its policy was not applied. Check out with `fetch-depth: 2`."
)


def own_approved(policy: Policy, candidate: Run | None = None) -> Run | None:
    """The policy's `baseline`, once that file has been written."""
    path = PROJECT / (policy.baseline or "")
    return read_approved(path, candidate) if policy.baseline and path.exists() else None


def gate_for(options: Options, policy: Policy, candidate: Run, found: Baseline) -> tuple[Baseline, Gate]:
    """If no baseline was found, the approved file is used. If one was, the run must pass against both."""
    notes = [note] if not options.config and (note := wrong_folder()) else []
    own = own_approved(policy, candidate) if found.state != "off" else None
    if own and not found.runs:
        found, own = stored_baseline({str(policy.baseline): own}), None
    base = options.base_commit and fetch_commit(options.base_commit)
    notes += [NO_BASE] if options.base_commit and not base else []
    base_policy = None
    # Pointing the workflow at a new file does not shake off the old policy.
    versions = (_at(base, path) for path in (options.config or POLICY_FILE, POLICY_FILE))
    if (content := next((one for one in versions if one is not None), None)) is not None:
        try:
            base_policy = parse_policy(content, "The base commit's policy")
        except UserError as error:
            notes.append(f"{error} It was not applied.")
    named = [] if callable(options.baseline) else [one for one in options.baseline if is_approved(Path(one))]
    approved = [own] if own else []
    for path in dict.fromkeys(filter(None, [*named, base_policy.baseline if base_policy else None])):
        if (content := _at(base, path)) and b"{" in content:  # else it is, say, a Git LFS pointer
            approved.append(parse_approved(content, Path(path), candidate))
    return found, Gate(policy, options.base_commit, base_policy, tuple(approved), tuple(notes))


def _at(commit: str | None, path: str | Path) -> bytes | None:
    return git_bytes("show", f"{commit}:./{Path(os.path.relpath(path)).as_posix()}") if commit else None
