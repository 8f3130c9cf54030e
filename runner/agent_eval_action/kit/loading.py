"""Open runs for analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path

import pandas as pd

from agent_eval_action.baselines.comparable import matched
from agent_eval_action.baselines.sources import langfuse_name, load
from agent_eval_action.errors import UserError, suggest
from agent_eval_action.kit import frames
from agent_eval_action.kit.markup import Section, paragraph, table
from agent_eval_action.model.run_file import RUN_FILE
from agent_eval_action.model.runs import Experiment, Run, Trial

PREVIEW_CHARACTERS = 300
Reference = str | PathLike[str]


@dataclass
class LoadedRun:
    """A run, with its content as DataFrames."""

    label: str  # what tables and charts call it
    record: Run = field(repr=False)
    brief: bool = field(default=False, repr=False)

    @cached_property
    def trials(self) -> pd.DataFrame:
        return frames.trials(self.record)

    @cached_property
    def scores(self) -> pd.DataFrame:
        return frames.scores(self.record)

    @cached_property
    def steps(self) -> pd.DataFrame:
        return frames.steps(self.record, PREVIEW_CHARACTERS if self.brief else None)

    def cases(self, experiment: str | None = None) -> pd.DataFrame:
        """A row for each case of one experiment and a column for each metric."""
        return frames.case_means(self.experiment(experiment))

    def experiment(self, name: str | None = None) -> Experiment:
        """The experiment of that name, or the only one."""
        known = self.record.experiments
        if not known:
            raise UserError(f"The run `{self.label}` ended before its first experiment. Choose another run.")
        if name is None and len(known) > 1:
            raise UserError(
                f"`{self.label}` has several experiments. Set `experiment` to one of: {', '.join(known)}."
            )
        if name is not None and name not in known:
            raise UserError(f"`{self.label}` has no experiment `{name}`. {suggest(name, known)}")
        return next(iter(known.values())) if name is None else known[name]

    def _ipython_display_(self) -> None:
        rows = [
            (name, f"{len(one.cases):,}", ", ".join(frames.case_means(one).columns))
            for name, one in self.record.experiments.items()
        ]
        made = paragraph(f"Run `{self.label}`, made {self.record.created_at:%Y-%m-%d %H:%M %Z}.")
        Section(made, table(["Experiment", "Cases", "Metrics"], rows, "lrl"))._ipython_display_()


def load_run(reference: Reference, *, brief: bool = False) -> LoadedRun:
    """Read an output folder, a run file or `langfuse:EXPERIMENT`.

    `brief` saves memory: steps stay in the file until they are used, and `steps` has previews of their text.
    """
    return load_runs([reference], brief=brief)[0]


def open_run(reference: Reference, candidate: Run | None = None) -> LoadedRun:
    """A run whose steps stay in its file. The candidate supplies the names that the source lacks."""
    record = load(fspath(reference), candidate)
    return LoadedRun(_label(reference), matched(record, candidate) if candidate else record)


def _label(reference: Reference) -> str:
    """A run goes by its folder's name, so that no report shows where it was made."""
    if langfuse_name(fspath(reference)):
        return fspath(reference)
    path = Path(reference).resolve()
    return path.parent.name if path.name == RUN_FILE else path.name.removesuffix(".jsonl")


def load_runs(references: Sequence[Reference], *, brief: bool = False) -> list[LoadedRun]:
    """Several runs, each with a label of its own."""
    if not references:
        raise UserError("`runs` is empty. List at least one output folder or run file.")
    first = open_run(references[0])
    runs = [first, *(open_run(reference, first.record) for reference in references[1:])]
    labels = [run.label for run in runs]
    for number, run in enumerate(runs, start=1):
        run.brief, run.record = brief, run.record if brief else run.record.map_trials(Trial.loaded)
        if labels.count(run.label) > 1:
            run.label = f"{run.label} ({number})"
    return runs
