"""The sections of the report. Every figure in them comes from the summary."""

from collections.abc import Callable, Iterable, Iterator

from markupsafe import Markup

from agent_eval_action.kit import plots
from agent_eval_action.kit.case_cards import case_cards, crash_cards
from agent_eval_action.kit.display import Block, Section
from agent_eval_action.kit.markup import (
    NOTHING,
    badge,
    bullets,
    cut,
    fold,
    left_out,
    link,
    names,
    note,
    paragraph,
    quoted,
    sentence,
    table,
    tag,
)
from agent_eval_action.kit.runs import LoadedRun
from agent_eval_action.summary import ExperimentSummary, Metric, Summary
from agent_eval_action.views import numbers

MAX_LISTED = 50
STATUSES = {
    "passed": ("✓", "passed", "good"),
    "regression": ("✕", "regressed", "bad"),
    "error": ("!", "has errors", "warn"),
}
TONES = {"worse": "bad", "better": "good", "changed": "warn"}


def verdict(summary: Summary) -> Section:
    """Whether each experiment passed, and why not."""
    return Section(
        *map(_banner, summary.experiments), note(_origin(summary)), bullets(summary.notes, "quiet")
    )


def metrics(summary: Summary) -> Section:
    """Every metric beside its baseline, and the changes with their intervals."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Block]:
        yield metrics_table(experiment)
        yield plots.deltas(experiment)
        yield bullets((f"`{name}`: {m.note}" for name, m in experiment.metrics.items() if m.note), "quiet")
        yield bullets(experiment.notes, "quiet")
        yield _categories(experiment)

    return _section("Scores, cost and latency", summary, blocks)


def explanation(summary: Summary) -> Section:
    """The behaviour that explains the change, and where added money and time went."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Block]:
        found = experiment.explanation
        yield bullets(found.findings)
        if experiment.newly_failing and not found.findings:
            yield paragraph("No change in behaviour stands out from chance.")
        if found.differences:
            yield tag("h3", "What else differs between the runs") + bullets(found.differences)
        for name, change in (("cost_usd", found.cost), ("latency_s", found.latency)):
            # Splitting a change that is only noise would lend it a cause.
            if change and name in experiment.metrics and experiment.metrics[name].verdict in TONES:
                yield tag("h3", f"{plots.NAMES[name]}: {numbers.delta(name, change.total)}")
                yield plots.attribution(name, change)

    return _section("What changed", summary, blocks)


def cases(summary: Summary, limit: int = 20) -> Section:
    """Crashes, then the worst cases, with the first `limit` of them side by side."""
    return _section(
        "Cases", summary, lambda one: [crash_cards(one), case_cards(one, limit, summary.case_text)]
    )


def reliability(summary: Summary) -> Section:
    """What repeated trials showed: pass^k, flaky cases, and which suspects are truly broken."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Block]:
        most = min(max(map(len, experiment.pass_k.values()), default=0), 10)
        rows = [
            (tag("code", name), *map(numbers.number, each[:most])) for name, each in experiment.pass_k.items()
        ]
        if rows:
            yield table(["Score", *(f"pass^{k + 1}" for k in range(most))], rows, "l" + "r" * most)
            yield note("pass^k is the chance that all of k trials of a case pass.")
        if experiment.flaky:
            yield tag("p", f"{numbers.count(len(experiment.flaky), 'flaky case')}: ", names(experiment.flaky))
        suspects = [
            (
                *(tag("code", cut(one.case, 80)), tag("code", one.metric)),
                badge(one.outcome, "bad" if one.outcome == "broken" else ""),
                f"{one.calls_needed:,}" if one.calls_needed else "",
                numbers.money(one.cost_needed_usd) if one.calls_needed else "",
            )
            for one in experiment.suspects[:MAX_LISTED]
        ]
        if suspects:
            listed = table(
                ["Case", "Metric", "Outcome", "Calls to settle it", "Their cost"], suspects, "lllrr"
            )
            title = f"{numbers.count(len(experiment.suspects), 'result')} that passed before and failed here"
            yield fold(title, listed, left_out(len(experiment.suspects), MAX_LISTED, "result"))

    return _section("Broken or flaky", summary, blocks)


def groups(summary: Summary) -> Section:
    """Results by a field of the cases' metadata."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Block]:
        found = experiment.explanation.groups
        compared = any(group.baseline is not None for group in found)
        rows = [
            [
                *(cut(group.label, 80), tag("code", group.metric), f"{group.cases:,}"),
                *([numbers.value(group.metric, group.baseline)] if compared else []),
                numbers.value(group.metric, group.value),
            ]
            for group in found[: 2 * MAX_LISTED]
        ]
        if rows:
            header = [found[0].field, "Metric", "Cases", *(["Baseline"] if compared else []), "This run"]
            yield table(header, rows, "llrrr") + left_out(len(found), len(rows), "row")

    return _section("By group", summary, blocks)


def distributions(summary: Summary, run: LoadedRun, baseline: LoadedRun | None = None) -> Section:
    """Each metric over the cases that did not crash."""

    def blocks(experiment: ExperimentSummary) -> Iterator[Block]:
        own = run.record.experiments.get(experiment.name)
        if own is None or len(own.cases) < 2:
            return
        sides = {"This run": run.cases(own.name)}
        if baseline and (before := baseline.record.counterpart(own, run.record)):
            sides["Baseline"] = baseline.cases(before.name)
        drawn = [name for name in experiment.metrics if name in sides["This run"]]
        # Cost and time keep their panels however many scores there are.
        usage = [name for name in drawn if name in plots.NAMES]
        scores = [name for name in drawn if name not in usage][: plots.MAX_PANELS - len(usage)]
        yield plots.distributions(sides, scores + usage)
        yield left_out(len(drawn), plots.MAX_PANELS, "metric")

    return _section("Distributions", summary, blocks)


def reproduction(summary: Summary) -> Section:
    """The command that makes this run again."""
    return Section(quoted(summary.command) if summary.command else None, title="Reproduce locally")


def metrics_table(experiment: ExperimentSummary) -> Markup:
    metrics = experiment.metrics.items()
    if all(metric.baseline is None for _, metric in metrics):
        rows = [
            (
                metric_name(name),
                numbers.value(name, m.value),
                _scored(m, experiment),
                badge("blocks", "bad") if m.blocks else "",
            )
            for name, m in metrics
        ]
        return table(["Metric", "This run", "Cases", ""], rows, "lrrl")
    header = ["Metric", "Baseline", "This run", "Change", "Interval", "Cases", ""]
    return table(header, [_compared(name, m, experiment) for name, m in metrics], "lrrrrrl")


def metric_name(name: str) -> str:
    return plots.NAMES.get(name) or tag("code", name)


def change_of(name: str, metric: Metric) -> tuple[str, str]:
    change = ends = ""
    if metric.relative is not None:
        change = numbers.relative(metric.relative)
        ends = numbers.relative_interval(metric.relative_interval) if metric.relative_interval else ""
    elif metric.delta is not None:
        change = numbers.delta(name, metric.delta)
        ends = numbers.interval(name, metric.interval) if metric.interval else ""
    return change, ends


def _compared(name: str, metric: Metric, experiment: ExperimentSummary) -> list[str]:
    change, ends = change_of(name, metric)
    words = metric.verdict.replace("_", " ")
    words += (
        ", blocks"
        if metric.blocks
        else ", not gated"
        if metric.verdict == "worse" and not metric.gated
        else ""
    )
    tone = "bad" if metric.blocks else "warn" if metric.verdict == "worse" else TONES.get(metric.verdict, "")
    shown = metric.value if metric.paired_value is None else metric.paired_value
    count = (
        f"{metric.paired:,} shared" if 0 < metric.paired != experiment.cases else _scored(metric, experiment)
    )
    values = numbers.value(name, metric.baseline), numbers.value(name, shown)
    return [metric_name(name), *values, change, ends, count, badge(words, tone)]


def _scored(metric: Metric, experiment: ExperimentSummary) -> str:
    return f"{metric.scored:,}" + ("" if metric.scored == experiment.cases else f" of {experiment.cases:,}")


def _categories(experiment: ExperimentSummary) -> Markup:
    rows = [
        (
            *(tag("code", name), cut(label, 80)),
            "" if shares.baseline is None else numbers.percent(shares.baseline.get(label, 0)),
            numbers.percent(shares.value.get(label, 0)),
        )
        for name, shares in experiment.categories.items()
        for label in shares.value | (shares.baseline or {})
    ]
    header = ["Categorical score", "Label", "Baseline" if any(row[2] for row in rows) else "", "This run"]
    return table(header, rows[:MAX_LISTED], "llrr") + left_out(len(rows), MAX_LISTED, "label")


def _banner(experiment: ExperimentSummary) -> Markup:
    sign, words, tone = STATUSES[experiment.status]
    facts = [f"{experiment.scored:,} of {numbers.count(experiment.cases, 'case')} scored"]
    if experiment.trials > 1:
        facts.append(f"{experiment.trials} trials each")
    for noun, ids in (("newly failing", experiment.newly_failing), ("fixed", experiment.fixed)):
        facts += [f"{len(ids):,} {noun}"] if ids else []
    if experiment.total_cost_usd is not None:
        facts.append(f"{numbers.money(experiment.total_cost_usd)} spent by the agent")
    if experiment.judge_cost_usd:
        facts.append(f"{numbers.money(experiment.judge_cost_usd)} a case by judges")
    if in_langfuse := link("Open in Langfuse", experiment.langfuse_url):
        facts.append(in_langfuse)
    accepted = [f"Accepted by label: {reason}" for reason in experiment.accepted]
    return tag(
        "div",
        tag("h1", f"{sign} {experiment.name} {words}"),
        bullets([*experiment.reasons, *accepted, *experiment.warnings]),
        *(tag("p", tag("b", "Why: "), sentence(first)) for first in experiment.explanation.findings[:1]),
        tag("p", Markup(" · ").join(facts), style="quiet"),
        style=f"banner {tone}",
    )


def _origin(summary: Summary) -> str:
    base = summary.baseline
    made = f"Run of {summary.created_at:%Y-%m-%d %H:%M %Z}" + (
        f" at `{summary.commit[:7]}`" if summary.commit else ""
    )
    if base.state != "found":
        return f"{made}. No baseline. {base.source}"
    return f"{made}. Baseline: {base.source}."


def _section(title: str, summary: Summary, blocks: Callable[[ExperimentSummary], Iterable[Block]]) -> Section:
    found: list[Block] = []
    for experiment in summary.experiments:
        if own := [block for block in blocks(experiment) if block]:
            found += [
                tag("h3", experiment.name, style="experiment") if len(summary.experiments) > 1 else NOTHING,
                *own,
            ]
    return Section(*found, title=title)
