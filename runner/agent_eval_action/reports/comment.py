"""The pull-request comment and job summary. The summary may come from a fork: no text in it is trusted."""

from dataclasses import dataclass

from agent_eval_action.model.summary import ExperimentSummary, Status, Summary
from agent_eval_action.reports import wording
from agent_eval_action.reports.comment_section import langfuse_link, section, warnings
from agent_eval_action.reports.markdown import (
    GAP,
    CommentBlock,
    code,
    code_block,
    fit,
    html_code,
    link,
    prose,
    size,
    table_row,
)
from agent_eval_action.text import one_line, without_commands

ICONS: dict[Status, str] = {"passed": "✅", "regression": "❌", "error": "🚨"}
MAX_OVERVIEW_ROWS = 10
MAX_SECTIONS = 40
SMALLEST_SECTION = 1_500


@dataclass
class Links:
    report: str | None = None
    notebook: str | None = None
    job: str | None = None


def render_comment(summary: Summary, links: Links | None = None, *, limit: int = 60_000) -> str:
    """At most `limit` characters and bytes. The verdict comes first; rows go first when room is short."""
    icon = "🧩" if summary.shard and summary.status == "passed" else ICONS[summary.status]
    heading = f"### {icon} {prose(wording.headline(summary))}"
    experiments = wording.worst_first(summary)
    only = experiments[0] if len(experiments) == 1 else None
    ending = fit([_reproduce(summary), _footer(summary, links or Links(), only)], limit // 3)
    room = limit - size(heading + ending) - 3 * len(GAP)
    if only:
        context = [wording.baseline(summary)]
        body = fit(section(only, context, wording.alerts(summary), _notes(summary)), room)
    else:
        body = _several(summary, experiments, room)
    page = without_commands(GAP.join(filter(None, [heading, body, ending])) + "\n")
    # A limit may be too small even for the heading.
    return page if size(page) <= limit else f"### {icon} {summary.status}\n"[: limit // 2]


def _several(summary: Summary, experiments: list[ExperimentSummary], room: int) -> str:
    """An overview, then a fold for each experiment."""
    overview = CommentBlock(
        map(_overview_row, experiments),
        len(experiments),
        MAX_OVERVIEW_ROWS,
        head="| Experiment | Result | Scored | Why |\n|---|---|--:|---|\n",
    )
    parts = [
        fit(
            [CommentBlock([prose(wording.baseline(summary))]), warnings(wording.alerts(summary)), overview],
            room,
        )
    ]
    room -= size(parts[0])
    for place, experiment in enumerate(experiments[:MAX_SECTIONS]):
        title = f"{ICONS[experiment.status]} {html_code(experiment.name)} {wording.outcome(experiment)}"
        head, tail = f"<details><summary>{title}</summary><dl><dd>{GAP}", f"{GAP}</dd></dl></details>"
        share = room // min(len(experiments) - place, 4)
        if share < SMALLEST_SECTION:
            break
        blocks = section(experiment, [], [], _notes(summary))
        blocks.append(CommentBlock([langfuse_link("Open in Langfuse", experiment.langfuse_url)]))
        parts.append(head + fit(blocks, share - size(head + tail + GAP)) + tail)
        room -= size(parts[-1] + GAP)
    return GAP.join(filter(None, parts))


def _notes(summary: Summary) -> list[str]:
    return [] if summary.case_text else ["The text of cases is withheld, as `case_text` is off."]


def _overview_row(experiment: ExperimentSummary) -> str:
    why = [
        *experiment.reasons[:1],
        *(f"⚠️ {warning}" for warning in experiment.warnings[:1]),
        *experiment.explanation.findings[:1],
    ]
    return table_row(
        [
            code(experiment.name, 60),
            f"{ICONS[experiment.status]}&nbsp;{experiment.status}",
            f"{experiment.scored:,}&nbsp;of&nbsp;{experiment.cases:,}" if experiment.cases else "",
            " ".join(prose(wording.sentence(text), 200) for text in why),
        ]
    )


def _reproduce(summary: Summary) -> CommentBlock:
    command = one_line(summary.command, 2_000)
    return CommentBlock([code_block([command], "sh") if command else ""]).folded("Reproduce locally", rank=1)


def _footer(summary: Summary, links: Links, only: ExperimentSummary | None) -> CommentBlock:
    address = only.langfuse_url if only else None
    compares = summary.baseline.state == "found"
    parts = [
        link("Report", links.report),
        link("Notebook", links.notebook),
        langfuse_link("Compare in Langfuse" if compares else "Open in Langfuse", address),
        link("Job log", links.job),
        f"Commit {code(summary.commit[:7])}" if summary.commit else "",
    ]
    return CommentBlock([" · ".join(filter(None, parts))])
