"""Remembers the last complete, passing local run of each script, as the next run's baseline."""

import os
from pathlib import Path

import msgspec

from agent_eval_action.errors import UserError
from agent_eval_action.home import HOME, home
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.run_file import read_run
from agent_eval_action.model.runs import Run, digest
from agent_eval_action.model.summary import SUMMARY_FILE, Summary, read_summary

LATEST = "latest"


def is_local() -> bool:
    return not os.environ.get("CI")


def note_latest(folder: Path) -> None:
    (home() / LATEST).write_text(str(folder.resolve()), encoding="utf-8")


def remember(folder: Path, run: Run, summary: Summary) -> None:
    """Make the run the next baseline of each script that passed."""
    if not run.complete or not is_local():
        return
    for script in run.scripts:
        if all(one.status == "passed" for one in summary.experiments if one.script == script):
            pointer = home().parent / _pointer(run, script)
            pointer.parent.mkdir(exist_ok=True)
            pointer.write_bytes(msgspec.json.encode([str(folder.resolve()), run.id]))


def latest_folder() -> Path:
    """Of the latest run made here, whatever its verdict."""
    if not (HOME / LATEST).exists():
        raise UserError("No run was made in this folder. Name a RUN, or make one with `agent-eval run`.")
    folder = Path((HOME / LATEST).read_text(encoding="utf-8"))
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def latest_summary() -> Summary | None:
    try:
        return read_summary(latest_folder() / SUMMARY_FILE)
    except (OSError, UserError):
        return None


def last_passing(run: Run) -> Baseline:
    found = {script: earlier for script in run.scripts if (earlier := _recall(run, script))}
    if not found:
        return Baseline("none", "no earlier local run has passed")
    combined = msgspec.structs.replace(
        min(found.values(), key=lambda earlier: earlier.created_at),
        scripts={script: earlier.scripts[script] for script, earlier in found.items()},
        experiments={
            name: experiment
            for script, earlier in found.items()
            for name, experiment in earlier.experiments.items()
            if experiment.script == script
        },
    )
    return Baseline("found", "the last passing local run", (combined,))


def _pointer(run: Run, script: str) -> Path:
    return HOME / "last-passing" / digest([script, run.dataset and run.dataset.name])


def _recall(run: Run, script: str) -> Run | None:
    try:
        folder, run_id = msgspec.json.decode(_pointer(run, script).read_bytes())
        earlier = read_run(Path(folder))
    except (OSError, ValueError, UserError):
        return None  # people delete old runs
    return earlier if earlier.id == run_id != run.id else None
