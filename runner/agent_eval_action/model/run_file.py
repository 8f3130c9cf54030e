"""`run.jsonl`: a journal that is appended to as a run goes, and folded into a `Run` when read."""

import os
import shutil
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from agent_eval_action.errors import UserError
from agent_eval_action.model.runs import (
    FORMAT,
    Case,
    Experiment,
    Grades,
    Run,
    Script,
    Side,
    Trial,
)

RUN_FILE = "run.jsonl"
MAX_FILE_BYTES = 4 * 2**30
BRIEF_CHARACTERS = 300


class Line(msgspec.Struct, omit_defaults=True, tag_field="type"):
    pass


class RunLine(Line, tag="run"):
    format: int
    run: Run


class ScriptLine(Line, tag="script"):
    """A later line for the same path replaces an earlier one."""

    script: Script


class ExperimentLine(Line, tag="experiment"):
    """A later line for the same name replaces an earlier one and keeps its cases."""

    experiment: Experiment


class CaseLine(Line, tag="case"):
    experiment: str
    case: Case


class TrialLine(Line, tag="trial"):
    experiment: str
    case: str
    trial: Trial
    rerun: Side | None = None


class GradesLine(Line, tag="grades"):
    experiment: str
    case: str
    index: int
    grades: Grades
    rerun: Side | None = None


AnyLine = RunLine | ScriptLine | ExperimentLine | CaseLine | TrialLine | GradesLine
_decode = msgspec.json.Decoder(AnyLine).decode
_encode = msgspec.json.Encoder().encode


def trials_of(case: Case, rerun: Side | None) -> list[Trial]:
    return {None: case.trials, "candidate": case.candidate_reruns, "base": case.base_reruns}[rerun]


def add_grades(trial: Trial, grades: Grades) -> None:
    """New scores replace older ones of the same name and source. The script's own always win."""
    new = {(score.name, score.source) for score in grades.scores}
    scores = [score for score in trial.scores if (score.name, score.source) not in new] + grades.scores
    own = {score.name for score in scores if score.source in ("evaluator", "script")}
    trial.scores = [s for s in scores if s.source in ("evaluator", "script") or s.name not in own]
    trial.failures = trial.failures + [f for f in grades.failures if f.source not in own]
    if grades.judge_steps:
        trial.judge_steps = trial.judge_steps + grades.judge_steps
        trial.judge_cost_usd = grades.judge_cost_usd


def apply(run: Run, line: AnyLine) -> None:
    """Fold one line into the run."""
    match line:
        case TrialLine():
            trials = trials_of(run.experiments[line.experiment].cases[line.case], line.rerun)
            trials.append(line.trial)
            trials.sort(key=lambda trial: trial.index)
        case CaseLine():
            run.experiments[line.experiment].cases.setdefault(line.case.id, line.case)
        case GradesLine():
            for trial in trials_of(run.experiments[line.experiment].cases[line.case], line.rerun):
                if trial.index == line.index:
                    add_grades(trial, line.grades)
        case ExperimentLine(experiment=experiment):
            earlier = run.experiments.get(experiment.name)
            run.experiments[experiment.name] = replace(experiment, cases=earlier.cases if earlier else {})
        case ScriptLine():
            run.scripts[line.script.path] = line.script


def shorten(trial: Trial) -> None:
    """Cut the text of steps to a preview, so that memory does not grow with the agent's prompts."""
    for step in (*trial.steps, *trial.judge_steps):
        if step.input and step.kind != "tool":
            step.input = step.input[:BRIEF_CHARACTERS]
        if step.output:
            step.output = step.output[:BRIEF_CHARACTERS]


def run_file(path: Path) -> Path:
    """The run file that a RUN argument names: a folder's, or the file itself."""
    return path / RUN_FILE if path.is_dir() else path


def read_run(path: Path, *, brief: bool = False) -> Run:
    """Read a run. With `brief`, steps keep only a preview of their text, but tools all their arguments."""
    path = run_file(path)
    if not path.is_file():
        raise UserError(f"No run at {path}. Give an output folder of `agent-eval run`, or its {RUN_FILE}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split the experiment.")
    with path.open("rb") as file:
        run = _read_header(path, file.readline())
        for number, text in enumerate(file, start=2):
            if text.isspace() or _is_torn(text):
                continue
            try:
                line = _decode(text)
                apply(run, line)
            except (msgspec.DecodeError, KeyError, RecursionError) as error:
                raise UserError(
                    f"{path}, line {number}, is damaged ({error}). Restore the file or run again."
                ) from None
            if brief and isinstance(line, TrialLine):
                shorten(line.trial)
    return run


def _is_torn(text: bytes) -> bool:
    """A kill can cut the last line short. An editor may drop its line break, which loses nothing."""
    try:
        if not text.endswith(b"\n"):
            msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return True
    return False


def _read_header(path: Path, text: bytes) -> Run:
    try:
        header = msgspec.json.decode(text.decode("utf-8-sig"))
        if header["format"] > FORMAT:
            raise UserError(
                f"{path} has format {header['format']}, and this release reads up to {FORMAT}. "
                "Upgrade agent-eval-action."
            )
        return msgspec.convert(header, RunLine).run
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError(
            f"{path} is not a run file. Give the {RUN_FILE} that `agent-eval run` wrote, unedited."
        ) from None


def lines_of(run: Run) -> Iterator[AnyLine]:
    yield RunLine(FORMAT, replace(run, scripts={}, experiments={}))
    for script in run.scripts.values():
        yield ScriptLine(script)
    for name, experiment in run.experiments.items():
        yield ExperimentLine(replace(experiment, cases={}))
        for case in experiment.cases.values():
            yield CaseLine(name, replace(case, trials=[], candidate_reruns=[], base_reruns=[]))
            for rerun in (None, "candidate", "base"):
                for trial in trials_of(case, rerun):
                    yield TrialLine(name, case.id, trial, rerun)


def write_run(run: Run, path: Path) -> None:
    with _create(path) as file:
        file.writelines(_encode(line) + b"\n" for line in lines_of(run))


def copy_run(source: Path, path: Path) -> None:
    with source.open("rb") as original, _create(path) as file:
        shutil.copyfileobj(original, file)


def _create(path: Path) -> BinaryIO:
    """An existing run file is never overwritten."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return path.open("xb")
    except FileExistsError:
        raise UserError(
            f"{path} already holds a run. Choose another --out, or use `agent-eval run --resume`."
        ) from None


class Journal:
    """A run in memory and its file, kept in step."""

    def __init__(self, run: Run, path: Path) -> None:
        self.run = run
        self._lock = threading.Lock()  # judges finish on other threads
        self._file: BinaryIO = path.open("r+b")
        (last,) = deque(self._file, maxlen=1)
        if _is_torn(last):
            self._file.truncate(self._file.seek(-len(last), os.SEEK_END))
        elif not last.endswith(b"\n"):
            self._file.write(b"\n")

    def append(self, *lines: AnyLine) -> None:
        with self._lock:
            self._file.write(b"".join(_encode(line) + b"\n" for line in lines))
            self._file.flush()
            for line in lines:
                apply(self.run, line)

    def close(self) -> None:
        self._file.close()
