"""Cases as a reviewer reads them: before and after, side by side."""

from collections.abc import Sequence

from markupsafe import Markup

from agent_eval_action.kit.markup import (
    NOTHING,
    badge,
    columns,
    fold,
    left_out,
    link,
    note,
    paragraph,
    quoted,
    sentence,
    table,
    tag,
)
from agent_eval_action.model.summary import CaseRow, Edit, ExperimentSummary
from agent_eval_action.reports import case_lines as cases
from agent_eval_action.reports import numbers, wording
from agent_eval_action.text import one_line

MAX_CRASHES = 20
MAX_EDITS = 60
UNFOLDED = 3
TONES = dict.fromkeys(("broken", "newly_failing", "worse"), "bad") | {
    "crashed": "warn",
    "fixed": "good",
    "better": "good",
}
EDIT_WORDS = {"arguments": "other arguments", "reordered": "moved here"}


def crash_cards(experiment: ExperimentSummary) -> Markup:
    cards = [
        fold(
            badge("error", "warn") + f" {one_line(crash.error, 160)}",
            paragraph(wording.crash_title(crash)),
            quoted("\n".join(wording.crash_lines(crash)), "code"),
            unfolded=number == 0,
        )
        for number, crash in enumerate(experiment.crashes[:MAX_CRASHES])
    ]
    return NOTHING.join(cards) + left_out(len(experiment.crashes), MAX_CRASHES, "cause")


def case_cards(experiment: ExperimentSummary, limit: int) -> Markup:
    """The changed cases; where none changed, the worst."""
    changed = cases.changed_rows(experiment)
    worst = [row for row in experiment.rows if row.change != "crashed"]
    shown = cases.sample(changed, limit) if changed else worst[: min(limit, 10)]
    cards = [
        _card(row, unfolded=number < UNFOLDED and row.change != "same") for number, row in enumerate(shown)
    ]
    lead = f"{cases.changes_title(experiment)}. " if changed else ""
    lead += "The worst come first." if len(shown) > 1 else ""
    not_compared = {"Added": experiment.added, "Removed": experiment.removed, "Edited": experiment.edited}
    return NOTHING.join(
        [
            note(lead),
            *cards,
            _others(experiment, {row.id for row in shown}),
            *(
                note(f"{how}, so not compared: {wording.names(ids, 30)}.")
                for how, ids in not_compared.items()
                if ids
            ),
        ]
    )


def diff_table(edits: Sequence[Edit]) -> Markup:
    """Aligned calls, with the place where the two trajectories part."""
    parting = next((number for number, edit in enumerate(edits) if edit.op != "same"), None)
    if parting is None:
        return note("The same tool calls, in the same order.") if edits else NOTHING
    start = max(0, parting - 5)
    rows = [
        (
            tag("code", edit.tool),
            tag("span", "same", style="quiet")
            if edit.op == "same"
            else badge(EDIT_WORDS.get(edit.op, edit.op), "bad")
            + tag("span", " first difference" if number == parting else "", style="quiet"),
            edit.detail,
        )
        for number, edit in enumerate(edits[start : start + MAX_EDITS], start)
    ]
    return table(["Tool call", "Change", "Detail"], rows) + left_out(len(edits), len(rows), "call")


def score_cell(name: str, value: float | str | None) -> Markup:
    return sentence(cases.score(name, value))


def _change(row: CaseRow) -> Markup:
    return (
        NOTHING if row.change == "new" else badge(cases.CHANGE_WORDS[row.change], TONES.get(row.change, ""))
    )


def _card(row: CaseRow, *, unfolded: bool) -> Markup:
    compared = bool(row.baseline_scores or row.before)
    question = [("Input", row.input), *([("Expected", row.expected)] if row.expected else [])]
    answers = [("Baseline", row.before), ("This run", row.after)] if compared else [("Output", row.after)]
    texts = [columns(*((title, quoted(text)) for title, text in pair)) for pair in (question, answers)]
    steady = [name for name, value in row.scores.items() if row.baseline_scores.get(name) == value]
    scores = [
        (
            tag("code", name),
            score_cell(name, row.baseline_scores.get(name)),
            score_cell(name, row.scores.get(name)),
            row.comments.get(name, ""),
        )
        for name in {**row.scores, **row.baseline_scores, **row.comments}
        if name not in steady or row.change == "same"
    ]
    same = ", ".join(f"`{name}` {cases.score(name, row.scores[name])}" for name in steady)
    title = [
        _change(row),
        tag("b", one_line(row.id, 80)),
        tag("span", one_line(row.input, 80), style="quiet"),
    ]
    return fold(
        Markup(" ").join(title),
        *(texts if row.input or row.expected or row.before or row.after else []),
        columns(("Error", quoted(row.error))) if row.error else NOTHING,
        table(["Score", "Baseline", "This run", "Reason"], scores, "lrrl"),
        note(f"Unchanged: {same}.") if same and row.change != "same" else NOTHING,
        diff_table(row.diff),
        link("Open the trace", row.trace_url),
        unfolded=unfolded,
    )


def _others(experiment: ExperimentSummary, shown: set[str]) -> Markup:
    rest = [row for row in experiment.rows if row.id not in shown]
    names = [name for name, metric in experiment.metrics.items() if metric.kind == "score"][:3]
    rows = [
        (
            one_line(row.id, 80),
            _change(row),
            *(score_cell(name, row.scores.get(name)) for name in names),
            one_line(row.input, 100),
        )
        for row in rest
    ]
    listed = table(["Case", "", *names, "Input"], rows, "ll" + "r" * len(names))
    folded = fold(numbers.count(len(rest), "more case" if shown else "case"), listed) if rest else NOTHING
    return folded + left_out(experiment.cases, len(experiment.rows), "case") if experiment.rows else NOTHING
