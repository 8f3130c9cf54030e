"""One experiment's part of the comment: its first screen, then its folds."""

import re
import textwrap
from itertools import islice

from agent_eval_action.model.runs import USAGE_METRICS
from agent_eval_action.model.summary import CaseRow, Crash, ExperimentSummary
from agent_eval_action.reports import case_lines as cases
from agent_eval_action.reports import numbers, tables, wording
from agent_eval_action.reports.markdown import (
    GAP,
    CommentBlock,
    code,
    code_block,
    html_code,
    link,
    prose,
    table_row,
)
from agent_eval_action.text import quoted

MAX_SENTENCES = 4
MAX_CHANGED_CASES = 25
MAX_CRASHES = 8
ITEM_SCORES = 3
ITEM_CHARACTERS = 100
CASE_COLUMNS = 96  # what a code block shows on a pull request without scrolling
ICONS: dict[tables.Tone, str] = {"bad": "❌ ", "warn": "⚠️ ", "good": "✅ ", "plain": ""}

_LANGFUSE_PAGE = re.compile(r"https?://[^?#]+/project/[^/]+/(traces|datasets|experiments)\b")
_GITHUB_PAGE = re.compile(r"/(issues|pull|commit|discussions)/", re.IGNORECASE)


def section(
    experiment: ExperimentSummary, context: list[str], alerts: list[str], notes: list[str]
) -> list[CommentBlock]:
    explanation = experiment.explanation
    main_metrics, other_metrics = tables.metric_tables(experiment)
    reasons = [wording.sentence(reason) for reason in experiment.reasons]
    lone_reason = reasons if len(reasons) == 1 else []
    opening = " ".join(prose(text) for text in (*lone_reason, wording.scope(experiment), *context) if text)
    groups = tables.group_table(experiment)
    details = [*wording.details(experiment), *wording.categories(experiment)[MAX_SENTENCES:], *notes]
    return [
        bullets([] if lone_reason else reasons, most=2 * MAX_SENTENCES),
        CommentBlock([opening]),
        warnings([*alerts, *map(wording.sentence, experiment.warnings)]),
        bullets(list(map(wording.sentence, experiment.accepted)), "Accepted, so not blocking:"),
        _table(main_metrics),
        bullets(explanation.findings, "What changed:"),
        bullets(explanation.differences, "Also different:" if explanation.findings else "Different:"),
        bullets([*wording.categories(experiment)[:MAX_SENTENCES], *wording.small_print(experiment)], most=10),
        _crashes(experiment),
        _changed_cases(experiment),
        _table(other_metrics).folded(numbers.count(len(other_metrics.rows), "more metric"), rank=2),
        *_attributions(experiment),
        _table(groups).folded(f"By {html_code(explanation.groups[0].field) if groups.rows else ''}", rank=3),
        _all_items(experiment),
        bullets(details, most=30).folded("Notes", rank=2),
    ]


def bullets(sentences: list[str], label: str = "", most: int = MAX_SENTENCES) -> CommentBlock:
    """One sentence as a paragraph, several as a list."""
    if len(sentences) == 1:
        return CommentBlock([prose(sentences[0])], head=f"**{label}** " if label else "")
    items = (f"- {prose(sentence)}" for sentence in sentences)
    return CommentBlock(items, len(sentences), most, head=f"**{label}**\n" if label else "")


def warnings(sentences: list[str]) -> CommentBlock:
    return CommentBlock(
        (f"> ⚠️ {prose(text)}" for text in sentences), len(sentences), 2 * MAX_SENTENCES, joint="\n>\n"
    )


def langfuse_link(label: str, address: str | None) -> str:
    """Only to what looks like a page of Langfuse. A link to an issue would leave a trace there."""
    fits = address and _LANGFUSE_PAGE.match(address[:500]) and not _GITHUB_PAGE.search(address)
    return link(label, address) if fits else ""


def _table(table: tables.Table) -> CommentBlock:
    def row(place: int) -> str:
        cells = [prose(cell) for cell in table.rows[place]]
        if table.tones:
            cells[-1] = ICONS[table.tones[place]] + cells[-1]
        return table_row(cells)

    rules = ["---", *["--:"] * (len(table.header) - 2), "---" if table.tones else "--:"]
    head = f"{table_row(map(prose, table.header))}\n|{'|'.join(rules)}|\n"
    note = f"{GAP}{prose(table.note)}" if table.note else ""
    return CommentBlock(map(row, range(len(table.rows))), len(table.rows), head=head, tail=note)


def _crashes(experiment: ExperimentSummary) -> CommentBlock:
    def describe(crash: Crash) -> str:
        lines = wording.crash_lines(crash)
        return prose(wording.crash_title(crash), 1_500) + GAP + code_block(lines)

    crashes = wording.crashes(experiment)
    title = "Traceback"
    if experiment.errored and crashes:
        more = f" and {len(crashes) - 1:,} more" if len(crashes) > 1 else ""
        title = (
            f"{numbers.count(experiment.errored, 'case')} with errors: {html_code(crashes[0].error)}{more}"
        )
    return CommentBlock(map(describe, crashes), len(crashes), MAX_CRASHES, joint=GAP).folded(title, rank=1)


def _changed_cases(experiment: ExperimentSummary) -> CommentBlock:
    def describe(row: CaseRow) -> str:
        parts = [
            f"{code(row.id, 80)} **{cases.CHANGE_WORDS[row.change]}**",
            prose(cases.score_changes(row)),
            langfuse_link("Trace", row.trace_url),
        ]
        lines = [
            part
            for line in cases.case_lines(row)
            for part in textwrap.wrap(
                line.text,
                CASE_COLUMNS,
                initial_indent=f"{line.sign} {line.label:9}",
                subsequent_indent=f"{line.sign:11}",
                break_on_hyphens=False,
            )
        ]
        return " · ".join(filter(None, parts)) + (GAP + code_block(lines, "diff") if lines else "")

    rows = cases.changed_rows(experiment)
    total = len({*experiment.newly_failing, *experiment.fixed, *(row.id for row in rows)})
    block = CommentBlock(map(describe, cases.sample(rows, MAX_CHANGED_CASES)), total, joint=GAP)
    return block.folded(cases.changes_title(experiment), rank=1)


def _attributions(experiment: ExperimentSummary) -> list[CommentBlock]:
    explanation = experiment.explanation
    return [
        bullets(tables.attribution_lines(name, parts)).folded(
            f"Where the {noun} changed ({numbers.delta(name, parts.total)} a case)", rank=3
        )
        for name, noun, parts in (
            ("cost_usd", "cost", explanation.cost),
            ("latency_s", "time", explanation.latency),
        )
        if parts and name in experiment.metrics and tables.stands_out(name, experiment.metrics[name])
    ]


def _all_items(experiment: ExperimentSummary) -> CommentBlock:
    rows = experiment.rows
    known = [*experiment.metrics, *experiment.categories]
    present = {name for row in rows for name in row.scores}
    scores = list(
        islice((name for name in known if name in present and name not in USAGE_METRICS), ITEM_SCORES)
    )
    compared = any(row.change != "new" for row in rows)
    has_text = any(row.input or row.after or row.error or row.comments for row in rows)

    def cells(row: CaseRow) -> dict[str, str]:
        name = code(row.id, 60)
        found = {"Case": f"{name} {langfuse_link('↗', row.trace_url)}".strip()}
        if compared:
            found["Change"] = "" if row.change in ("same", "new") else cases.CHANGE_WORDS[row.change]
        found |= {
            prose(quoted(score, 40)): prose(cases.score(score, row.scores.get(score))) for score in scores
        }
        if has_text:
            remarks = [code(remark, ITEM_CHARACTERS) for remark in cases.remarks(row)]
            found["Input"] = code(row.input, ITEM_CHARACTERS)
            found["Output"] = "<br>".join([code(row.error or row.after, ITEM_CHARACTERS), *remarks])
        return found

    header = list(cells(rows[0])) if rows else []
    block = CommentBlock(
        (table_row(cells(row).values()) for row in rows),
        max(experiment.cases, len(rows)),
        head=f"{table_row(header)}\n{'|---' * len(header)}|\n",
    )
    return block.folded(f"All items ({experiment.cases:,})", rank=4)
