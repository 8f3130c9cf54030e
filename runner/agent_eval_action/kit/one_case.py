"""One case across runs and trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from markupsafe import Markup

from agent_eval_action.comparison.explanation.diff import diff_steps
from agent_eval_action.errors import UserError, suggest
from agent_eval_action.kit.api import compare
from agent_eval_action.kit.case_cards import diff_table, score_cell
from agent_eval_action.kit.display import Content, Section
from agent_eval_action.kit.loading import LoadedRun, Reference
from agent_eval_action.kit.markup import (
    badge,
    columns,
    fold,
    left_out,
    link,
    note,
    quoted,
    sentence,
    table,
    tag,
)
from agent_eval_action.kit.step_tree import step_tree, timeline
from agent_eval_action.model.runs import Case, Experiment, Score, Trial, as_text
from agent_eval_action.reports import numbers
from agent_eval_action.reports.links import trace_url
from agent_eval_action.text import shortened

TEXT_CHARACTERS = 10_000
MAX_ROWS = 100
MAX_COLUMNS = 10
USAGE = {"cost_usd": "Cost", "tokens": "Tokens", "latency_s": "Latency"}


@dataclass
class Appearance:
    """A case in one run."""

    run: LoadedRun
    experiment: Experiment
    case: Case

    def attempts(self) -> Iterator[tuple[str, Trial]]:
        kinds = {
            "trial": self.case.trials,
            "re-run": self.case.candidate_reruns,
            "base re-run": self.case.base_reruns,
        }
        for kind, made in kinds.items():
            for number, trial in enumerate(made, start=1):
                alone = kind == "trial" and len(made) == 1
                yield self.run.label if alone else f"{self.run.label}, {kind} {number}", trial


def find(
    runs: Sequence[LoadedRun],
    case: str | int | None = None,
    experiment: str | None = None,
    *,
    config: Reference | None = None,
) -> list[Appearance]:
    """The case in each run that has it. With no id, the first run's worst case."""
    if case is None:
        summary = compare(runs[0], runs[1] if len(runs) > 1 else None, config=config).summary
        wanted = runs[0].experiment(experiment).name if experiment else None
        ranked = [one for one in summary.experiments if one.rows and wanted in (None, one.name)]
        if not ranked:
            raise UserError(f"The run `{runs[0].label}` has no finished case. Choose another run.")
        worst = min(ranked, key=lambda one: (one.status == "passed", not one.newly_failing))
        case, experiment = worst.rows[0].id, worst.name
    case = str(case)
    for run in runs:
        searched = [run.experiment(experiment)] if experiment else list(run.record.experiments.values())
        if holders := [one for one in searched if case in one.cases]:
            own = holders[0] if len(holders) == 1 else run.experiment()
            matches = [(other, other.record.counterpart(own, run.record)) for other in runs]
            return [
                Appearance(other, one, one.cases[case]) for other, one in matches if one and case in one.cases
            ]
    known = [name for one in runs[0].record.experiments.values() for name in one.cases]
    raise UserError(f"No run has a case `{case}`. {suggest(case, known)}")


def _by_turn(found: Sequence[Appearance]) -> list[tuple[int, Appearance, str, Trial]]:
    """Every run gets its first trial in before any gets a second."""
    ranked = [(turn, one, *attempt) for one in found for turn, attempt in enumerate(one.attempts())]
    return sorted(ranked, key=lambda entry: entry[0])


def overview(found: Sequence[Appearance]) -> Section:
    """The question, and how each trial did."""
    first = found[0]
    attempts = _by_turn(found)
    # A run is named over its first column only: folder names are long.
    shown = [
        (label.removeprefix(f"{one.run.label}, ") if turn else label, trial)
        for one in found
        for turn, owner, label, trial in attempts[:MAX_COLUMNS]
        if owner is one
    ]
    scores = [trial.numbers() for _, trial in shown]
    rows: list[Sequence[str]] = [
        ["Crashed", *(badge("crashed", "bad") if trial.crashed else "" for _, trial in shown)],
        *(
            [tag("code", name), *(score_cell(name, one.get(name)) for one in scores)]
            for name in list(dict.fromkeys(name for one in scores for name in one))[:MAX_ROWS]
        ),
        *(
            [title, *(numbers.value(name, getattr(trial, name)) for _, trial in shown)]
            for name, title in USAGE.items()
        ),
    ]
    rows = [row for row in rows if any(row[1:])]
    given = {"Input": first.case.input, "Expected": first.case.expected}
    edited = len({one.case.digest for one in found} - {None}) > 1
    return Section(
        tag("h1", f"Case {shortened(first.case.id, 120)}"),
        note(f"Experiment `{first.experiment.name}`, in {', '.join(f'`{one.run.label}`' for one in found)}."),
        None if first.run.record.case_text else note("Case text was withheld from this run."),
        note("The input or expected output differs between the runs. This is the first run's.")
        if edited
        else None,
        columns(*((title, _text(value)) for title, value in given.items() if value is not None)),
        fold("Metadata", _text(first.case.metadata)) if first.case.metadata else None,
        table(["", *(label for label, _ in shown)], rows, "l" + "r" * len(shown)),
        left_out(len(attempts), MAX_COLUMNS, "trial")
        if attempts
        else note("No trial of this case finished."),
    )


def differences(found: Sequence[Appearance]) -> Section:
    """The first run against each of the others. In a single run, its other trials against its first."""
    firsts = [attempt for appearance in found for attempt in list(appearance.attempts())[:1]]
    if len(found) > 1:
        pairs = [(before, firsts[0]) for before in firsts[1:]]
    else:
        pairs = [(firsts[0], after) for after in list(found[0].attempts())[1:5]]
    return Section(
        *(
            tag("h3", f"From {was} to {now}")
            + columns((was, _text(before.output)), (now, _text(after.output)))
            + diff_table(diff_steps(before.steps, after.steps))
            for (was, before), (now, after) in pairs
        ),
        title="Differences",
    )


def trials(found: Sequence[Appearance], limit: int = 10) -> Section:
    """Each trial's output, scores with their reasons, timeline and tree of steps."""
    ranked = _by_turn(found)
    shown = ranked[:limit]
    longest = max((trial.latency_s or 0 for *_, trial in shown), default=0)
    blocks: list[Content] = []
    for _, appearance, label, trial in shown:
        blocks += [
            tag("h3", label, style="experiment")
            + link("Open the trace", trace_url(appearance.experiment, trial)),
            *(
                columns(
                    (
                        f"Error in {one.source or one.stage}",
                        _text(one.traceback or f"{one.name}: {one.message}"),
                    )
                )
                for one in trial.failures
            ),
            None if trial.crashed else columns(("Output", _text(trial.output))),
            _scores(trial),
            timeline(trial.steps, longest),
            step_tree("Steps", trial.steps) or note(trial.steps_missing or "No steps were recorded."),
            step_tree("Calls by judges", trial.judge_steps),
        ]
    return Section(*blocks, left_out(len(ranked), limit, "trial"), title="Trials")


def _scores(trial: Trial) -> Markup:
    steps = {step.id: step.name for step in trial.steps}
    rows = [
        (
            tag("code", score.name) + (f" on {steps.get(score.step, score.step)}" if score.step else ""),
            "" if score.kind == "text" else score_cell(score.name, score.value),
            score.source,
            _reason(score),
        )
        for score in trial.scores[:MAX_ROWS]
    ]
    return table(["Score", "Value", "By", "Reason"], rows, "lrll") + left_out(
        len(trial.scores), MAX_ROWS, "score"
    )


def _reason(score: Score) -> str:
    text = shortened(
        f"{as_text(score.value) if score.kind == 'text' else ''} {score.comment or ''}".strip(), 2_000
    )
    return sentence(text) if score.source == "check" else text


def _text(value: object) -> Markup:
    if value is None:
        return tag("span", "none stored", style="quiet")
    if isinstance(value, dict | list):
        return quoted(shortened(msgspec.json.format(as_text(value)), TEXT_CHARACTERS), "code")
    return quoted(shortened(as_text(value), TEXT_CHARACTERS))
