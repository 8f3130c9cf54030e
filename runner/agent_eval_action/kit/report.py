"""The sections of the report. Their figures come from the summary, in the words of the comment."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd
from markupsafe import Markup

from agent_eval_action.kit import plots
from agent_eval_action.kit.case_cards import case_cards, crash_cards
from agent_eval_action.kit.display import Content, Section
from agent_eval_action.kit.loading import LoadedRun
from agent_eval_action.kit.markup import (
    badge,
    bullets,
    left_out,
    link,
    note,
    paragraph,
    quoted,
    sentence,
    table,
    tag,
)
from agent_eval_action.model.summary import ExperimentSummary, Summary
from agent_eval_action.reports import numbers, tables, wording
from agent_eval_action.reports.tables import LABELS, Table

MAX_ROWS = 200
SIGNS = {"passed": ("✓", "good"), "regression": ("✕", "bad"), "error": ("⚠", "warn")}


def verdict(summary: Summary) -> Section:
    """Whether each experiment passed, and why not."""
    commit = f" at `{summary.commit[:7]}`" if summary.commit else ""
    return Section(
        tag("h1", wording.headline(summary)) if len(summary.experiments) != 1 else None,
        *(_banner(summary, experiment) for experiment in wording.worst_first(summary)),
        bullets(wording.alerts(summary)),
        note(f"Run of {summary.created_at:%Y-%m-%d %H:%M %Z}{commit}. {wording.baseline(summary)}"),
    )


def metrics(summary: Summary) -> Section:
    """Every metric beside its baseline, and the changes with their intervals."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Content]:
        yield metrics_table(experiment)
        yield plots.deltas(experiment)
        yield bullets([*wording.categories(experiment), *wording.small_print(experiment)])
        yield bullets(wording.details(experiment), "quiet")

    return _section("Scores, cost and latency", summary, blocks)


def explanation(summary: Summary) -> Section:
    """The behaviour that explains the change, and where added money and time went."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Content]:
        found = experiment.explanation
        yield bullets(map(wording.sentence, found.findings))
        if experiment.newly_failing and not found.findings:
            yield paragraph("No shared cause of the new failures stands out from chance.")
        if found.differences:
            yield tag("h3", "What else differs between the runs") + bullets(found.differences)
        for name, change in (("cost_usd", found.cost), ("latency_s", found.latency)):
            # Splitting a change that is only noise would lend it a cause.
            if change and name in experiment.metrics and tables.stands_out(name, experiment.metrics[name]):
                yield tag("h3", f"{LABELS[name]}: {numbers.delta(name, change.total)} on average")
                yield plots.attribution(name, change)

    return _section("What changed", summary, blocks)


def cases(summary: Summary, limit: int = 20) -> Section:
    """Crashes, then the worst cases, with the first `limit` of them side by side."""

    def blocks(experiment: ExperimentSummary) -> list[Content]:
        is_withheld = experiment.rows and not summary.case_text
        withheld = note("Case text was withheld from this run." if is_withheld else "")
        return [withheld, crash_cards(experiment), case_cards(experiment, limit)]

    return _section("Cases", summary, blocks)


def groups(summary: Summary) -> Section:
    """Results by a field of the cases' metadata."""
    return _section(
        "By group",
        summary,
        lambda one: [_shared_table(tables.group_table(one), labels=2)] if one.scored else [],
    )


def distributions(summary: Summary, run: LoadedRun, baseline: LoadedRun | None = None) -> Section:
    """Each metric that varies, over the cases that did not crash."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Content]:
        own = run.record.experiments.get(experiment.name)
        if own is None or len(own.cases) < 2:
            return
        sides = {"This run": run.cases(own.name)}
        if baseline and (before := baseline.record.counterpart(own, run.record)):
            sides["Baseline"] = baseline.cases(before.name)
        both = pd.concat(sides.values())
        varied = [
            name for name in experiment.metrics if name in sides["This run"] and both[name].nunique() > 1
        ]
        yield plots.distributions(sides, plots.panels_for(varied))
        yield left_out(len(varied), plots.MAX_PANELS, "varying metric")

    return _section("Distributions", summary, blocks)


def reproduction(summary: Summary) -> Section:
    """The command that makes this run again."""
    return Section(quoted(summary.command, "code") if summary.command else None, title="Reproduce locally")


def metrics_table(experiment: ExperimentSummary) -> Markup:
    return _shared_table(tables.metric_table(experiment, list(experiment.metrics)), labels=1)


def _shared_table(shared: Table, labels: int) -> Markup:
    """One of the comment's tables, whose first `labels` columns are words."""
    rows = [list(map(sentence, row)) for row in shared.rows[:MAX_ROWS]]
    for row, tone in zip(rows, shared.tones or [], strict=False):
        row[-1] = row[-1] and badge(row[-1], tone)
    align = "l" * labels + "r" * (len(shared.header) - labels - bool(shared.tones))
    header = list(map(sentence, shared.header))
    return table(header, rows, align) + left_out(len(shared.rows), MAX_ROWS, "row") + note(shared.note)


def _banner(summary: Summary, experiment: ExperimentSummary) -> Markup:
    sign, tone = SIGNS[experiment.status]
    alone = len(summary.experiments) == 1
    title = wording.headline(summary) if alone else f"{experiment.name} {wording.outcome(experiment)}"
    accepted = [f"Accepted by label: {reason}" for reason in experiment.accepted]
    why = experiment.explanation.findings[:1] if experiment.has_regression else []
    return tag(
        "div",
        tag("h1" if alone else "h3", f"{sign} {title}"),
        bullets(map(wording.sentence, [*experiment.reasons, *accepted, *experiment.warnings])),
        *(tag("p", tag("b", "What changed: "), sentence(wording.sentence(finding))) for finding in why),
        tag(
            "p",
            wording.scope(experiment),
            " ",
            link("Open in Langfuse", experiment.langfuse_url),
            style="quiet",
        ),
        style=f"banner {tone}",
    )


def _section(
    title: str, summary: Summary, blocks: Callable[[ExperimentSummary], Iterable[Content]]
) -> Section:
    found: list[Content] = []
    for experiment in wording.worst_first(summary):
        if own := [block for block in blocks(experiment) if block]:
            heading = tag("h3", experiment.name, style="experiment") if len(summary.experiments) > 1 else None
            found += [heading, *own]
    return Section(*found, title=title)
