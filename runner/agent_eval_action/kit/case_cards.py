"""Cases as a reviewer reads them: before and after, side by side."""

from collections.abc import Sequence

from markupsafe import Markup

from agent_eval_action.kit.markup import (
    NOTHING,
    badge,
    columns,
    cut,
    fold,
    left_out,
    link,
    names,
    note,
    quoted,
    sentence,
    table,
    tag,
)
from agent_eval_action.summary import CaseRow, Edit, ExperimentSummary
from agent_eval_action.views import numbers

MAX_CRASHES = 20
MAX_EDITS = 60
UNFOLDED = 3
BAD = ("crashed", "broken", "newly_failing", "worse")
GOOD = ("fixed", "better")


def crash_cards(experiment: ExperimentSummary) -> Markup:
    cards = [
        fold(
            badge("error", "warn") + " " + sentence(crash.where) + f": {cut(crash.error, 200)}",
            tag("p", f"{numbers.count(len(crash.cases), 'case')}: ", names(crash.cases))
            if crash.cases
            else "",
            quoted(crash.traceback[-4000:] or cut(crash.error, 4000)),
            unfolded=number == 0,
        )
        for number, crash in enumerate(experiment.crashes[:MAX_CRASHES])
    ]
    return NOTHING.join(cards) + left_out(len(experiment.crashes), MAX_CRASHES, "cause")


def case_cards(experiment: ExperimentSummary, limit: int, with_text: bool) -> Markup:
    changed = [row for row in experiment.rows if row.change != "same"]
    shown = (changed or experiment.rows)[:limit]
    cards = [
        _card(row, with_text, unfolded=number < UNFOLDED and row.change not in ("same", "crashed"))
        for number, row in enumerate(shown)
    ]
    not_compared = {"Added": experiment.added, "Removed": experiment.removed, "Edited": experiment.edited}
    return NOTHING.join(
        [
            NOTHING if with_text or not cards else note("Case text was withheld from this run."),
            *cards,
            _others(experiment, {row.id for row in shown}, with_text),
            *(tag("p", f"{how}, so not compared: ", names(ids)) for how, ids in not_compared.items() if ids),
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
            tag("span", "same", style="quiet") if edit.op == "same" else badge(edit.op, "bad"),
            tag("b", "They part here. ") + edit.detail if number == parting else edit.detail,
        )
        for number, edit in enumerate(edits[start : start + MAX_EDITS], start)
    ]
    return table(["Tool call", "Change", "Detail"], rows) + left_out(len(edits), len(rows), "call")


def score_text(name: str, value: float | str | None) -> str:
    return cut(value, 80) if isinstance(value, str) else numbers.value(name, value)


def _change(row: CaseRow) -> Markup:
    tone = "bad" if row.change in BAD else "good" if row.change in GOOD else ""
    return NOTHING if row.change == "new" else badge(row.change.replace("_", " "), tone)


def _card(row: CaseRow, with_text: bool, *, unfolded: bool) -> Markup:
    compared = bool(row.baseline_scores or row.before)
    question = [("Input", row.input), *([("Expected", row.expected)] if row.expected else [])]
    answers = [("Baseline", row.before), ("This run", row.after)] if compared else [("Output", row.after)]
    scores = [
        [
            tag("code", name),
            *([score_text(name, row.baseline_scores.get(name))] if compared else []),
            score_text(name, row.scores[name]) if name in row.scores else "",
            row.comments.get(name, ""),
        ]
        for name in {**row.scores, **row.baseline_scores, **row.comments}
    ]
    texts = [columns(*((title, quoted(text)) for title, text in pair)) for pair in (question, answers)]
    header = ["Score", *(["Baseline"] if compared else []), "This run", "Reason" if row.comments else ""]
    return fold(
        Markup(" ").join(
            [_change(row), tag("b", cut(row.id, 80)), tag("span", cut(row.input, 90), style="quiet")]
        ),
        *(texts if with_text else []),
        columns(("Error", quoted(row.error))) if row.error else NOTHING,
        table(header, scores, "lrrl" if compared else "lrl"),
        diff_table(row.diff),
        link("Open the trace", row.trace_url),
        unfolded=unfolded,
    )


def _others(experiment: ExperimentSummary, shown: set[str], with_text: bool) -> Markup:
    rest = [row for row in experiment.rows if row.id not in shown]
    if not rest:
        return left_out(experiment.cases, len(shown), "case") if shown else NOTHING
    scores = [name for name, metric in experiment.metrics.items() if metric.kind == "score"][:3]
    rows = [
        (
            *(cut(row.id, 80), _change(row)),
            *(score_text(name, row.scores[name]) if name in row.scores else "" for name in scores),
            cut(row.input, 100),
        )
        for row in rest
    ]
    header = ["Case", "", *scores, "Input" if with_text else ""]
    listed = table(header, rows, "ll" + "r" * len(scores))
    more = left_out(experiment.cases, len(experiment.rows), "case")
    return fold(numbers.count(len(rest), "more case"), listed) + more
