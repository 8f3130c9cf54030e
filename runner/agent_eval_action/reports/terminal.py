"""The comment's content for a terminal or a CI log. Colour only repeats what the words say."""

import re
import textwrap
from unicodedata import east_asian_width

from agent_eval_action.model.summary import ExperimentSummary, Status, Summary
from agent_eval_action.reports import case_lines as cases
from agent_eval_action.reports import numbers, tables, wording
from agent_eval_action.text import one_line, quoted, without_commands

MAX_SENTENCES = 12
MAX_TABLE_ROWS = 40
MAX_CASES = 3
MAX_CRASHES = 5
SENTENCE_CHARACTERS = 1_500

_STATUS: dict[Status, tuple[str, str]] = {
    "passed": ("PASSED", "good"),
    "regression": ("REGRESSION", "bad"),
    "error": ("ERROR", "bad"),
}
_COLOURS = {"bad": "31", "-": "31", "warn": "33", "!": "33", "good": "32", "+": "32", "title": "1"}
_SECOND_HALF = "\0"  # stands for the second column of a wide character while lines are measured


def render_terminal(summary: Summary, *, width: int = 80, colour: bool = False) -> str:
    page = _Page(max(width, 40), colour)
    word, tone = _STATUS[summary.status]
    done = summary.shard and summary.status == "passed"
    page.say(f"{'DONE' if done else word}: {wording.headline(summary)}", tone=tone)
    experiments = wording.worst_first(summary)
    if len(experiments) == 1:
        _experiment(page, experiments[0], wording.baseline(summary), wording.alerts(summary))
    else:
        page.say(wording.baseline(summary))
        page.sentences(wording.alerts(summary), "Warning: ", "warn")
        for experiment in experiments:
            word, tone = _STATUS[experiment.status]
            page.title(f"== {word}: {one_line(experiment.name, 80)} {wording.outcome(experiment)}", tone)
            _experiment(page, experiment, "", [])
    return without_commands("\n".join(page.lines).rstrip())


def _experiment(page: "_Page", experiment: ExperimentSummary, baseline: str, alerts: list[str]) -> None:
    explanation = experiment.explanation
    page.sentences(experiment.reasons, "- ")
    page.say(f"{wording.scope(experiment)} {baseline}")
    page.sentences([*alerts, *experiment.warnings], "Warning: ", "warn")
    page.sentences(experiment.accepted, "Accepted: ", "warn")
    page.table(tables.metric_table(experiment, list(experiment.metrics)))
    page.sentences(wording.categories(experiment), "")
    for title, sentences in {
        "What changed": explanation.findings,
        "Different": explanation.differences,
    }.items():
        if sentences:
            page.title(title)
            page.sentences(sentences, "- ")
    _changed_cases(page, experiment)
    _crashes(page, experiment)
    if any(group.baseline not in (None, group.value) for group in explanation.groups):
        page.table(tables.group_table(experiment))
    if notes := [*wording.small_print(experiment), *wording.details(experiment)]:
        page.title("Notes")
        page.sentences(notes, "- ")
    if experiment.langfuse_url:
        # Unwrapped, so that it stays one link.
        page.lines += ["", f"Langfuse: {one_line(experiment.langfuse_url, 500)}"]


def _changed_cases(page: "_Page", experiment: ExperimentSummary) -> None:
    rows = cases.changed_rows(experiment)
    if not rows:
        return
    page.title(cases.changes_title(experiment))
    shown = cases.sample(rows, MAX_CASES)
    for row in shown:
        page.lines.append("")
        page.say(
            f"{quoted(row.id)} {cases.CHANGE_WORDS[row.change]}: {cases.score_changes(row)}".rstrip(": ")
        )
        for line in cases.case_lines(row):
            page.say(line.text, f"  {line.sign} {line.label:9}", line.sign)
    seen = {row.id for row in shown}
    for word, ids in (("newly failing", experiment.newly_failing), ("fixed", experiment.fixed)):
        if rest := [case for case in ids if case not in seen]:
            page.say(f"Also {word}: {wording.names(rest, 20)}.")


def _crashes(page: "_Page", experiment: ExperimentSummary) -> None:
    crashes = wording.crashes(experiment)
    for crash in crashes[:MAX_CRASHES]:
        page.title(wording.crash_title(crash), "bad")
        for line in wording.crash_lines(crash):
            page.say(line, " " * (2 + min(len(line) - len(line.lstrip()), 8)))
    if len(crashes) > MAX_CRASHES:
        page.say(f"… and {numbers.count(len(crashes) - MAX_CRASHES, 'other error')}.")


class _Page:
    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self.colour = colour
        self.lines: list[str] = []

    def say(self, text: str, lead: str = "", tone: str = "") -> None:
        wrapped = textwrap.wrap(
            _measured(one_line(text, SENTENCE_CHARACTERS)),
            self.width - 1,  # a wide character may straddle the break
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_on_hyphens=False,
        )
        for line in wrapped:
            self._add(line, tone)

    def title(self, text: str, tone: str = "title") -> None:
        self.lines.append("")
        self.say(text, tone=tone)

    def sentences(self, sentences: list[str], lead: str, tone: str = "") -> None:
        for text in sentences[:MAX_SENTENCES]:
            self.say(wording.sentence(text), lead, tone)
        if len(sentences) > MAX_SENTENCES:
            self.say(f"… and {len(sentences) - MAX_SENTENCES:,} more in summary.json.", lead)

    def table(self, table: tables.Table) -> None:
        if not table.rows:
            return
        self.lines.append("")
        rows = [
            [_measured(c.replace("`", "")) for c in row]
            for row in (table.header, *table.rows[:MAX_TABLE_ROWS])
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        # A label that is too long for its column gets a line of its own.
        widths[0] = min(widths[0], self.width - sum(widths[1:]) - 2 * len(widths[1:]))
        tones = ["title", *(table.tones or ["plain"] * len(table.rows))]
        for (label, *cells), tone in zip(rows, tones, strict=False):
            if widths[0] < 0:
                named = [
                    f"{name.lower()} {cell}" for name, cell in zip(rows[0][1:], cells, strict=True) if cell
                ]
                if tone != "title":
                    self.say(f"{label}: {', '.join(named)}", "- ", tone)
                continue
            if len(label) > widths[0]:
                self.say(label, tone=tone)
                label = ""
            figures = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
            if table.tones:
                figures[-1] = cells[-1]
            self._add("  ".join([label.ljust(widths[0]), *figures]), tone)
        self.say(table.note)
        if len(table.rows) > MAX_TABLE_ROWS:
            self.say(f"… and {len(table.rows) - MAX_TABLE_ROWS:,} more in summary.json.")

    def _add(self, line: str, tone: str) -> None:
        line = line.replace(_SECOND_HALF, "").rstrip()
        self.lines.append(
            f"\x1b[{_COLOURS[tone]}m{line}\x1b[0m" if self.colour and tone in _COLOURS else line
        )


def _measured(text: str) -> str:
    """The text with as many characters as it takes columns."""
    return re.sub(
        r"[^\0-\u10ff]", lambda found: found[0] + _SECOND_HALF * (east_asian_width(found[0]) in "WF"), text
    )
