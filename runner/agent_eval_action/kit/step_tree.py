"""A trial's steps, as a tree and on a time axis."""

from collections.abc import Sequence

from markupsafe import Markup

from agent_eval_action.kit import charts
from agent_eval_action.kit.charts import Chart, chart
from agent_eval_action.kit.markup import NOTHING, badge, columns, fold, left_out, quoted, tag
from agent_eval_action.model.runs import Step
from agent_eval_action.reports import numbers
from agent_eval_action.text import shortened

MAX_STEPS = 150
MAX_BARS = 40
MAX_INDENT = 8
STEP_CHARACTERS = 1_500
COLOURS = {"model": charts.BLUE, "tool": charts.ORANGE, "retriever": charts.GREEN, "failed": charts.RED}


def in_tree_order(steps: Sequence[Step]) -> list[tuple[int, Step]]:
    """Each step with its depth, children right after their parent."""
    known = {step.id for step in steps}
    children: dict[str | None, list[Step]] = {}
    for step in steps:
        children.setdefault(step.parent if step.parent in known else None, []).append(step)
    ordered = []
    waiting = [(0, step) for step in reversed(children.pop(None, []))]
    while waiting:
        depth, step = waiting.pop()
        ordered.append((depth, step))
        waiting += [(depth + 1, child) for child in reversed(children.pop(step.id, []))]
    return ordered


def step_tree(title: str, steps: Sequence[Step]) -> Markup:
    if not steps:
        return NOTHING
    lines = []
    for depth, step in in_tree_order(steps)[:MAX_STEPS]:
        line = _step(step)
        for _ in range(min(depth, MAX_INDENT)):
            line = tag("div", line, style="nested")
        lines.append(line)
    tree = tag("div", *lines, style="tree")
    return tag("div", title, style="label") + tree + left_out(len(steps), MAX_STEPS, "step")


def _step(step: Step) -> Markup:
    facts = [
        step.kind,
        step.model,
        step.prompt,
        None if step.duration_s is None else numbers.seconds(step.duration_s),
        ", ".join(f"{tokens:,} {kind}" for kind, tokens in step.usage.items()) + " tokens"
        if step.usage
        else None,
        None if step.cost_usd is None else numbers.money(step.cost_usd),
    ]
    title = [tag("b", shortened(step.name, 80)), tag("span", " · ".join(filter(None, facts)), style="quiet")]
    texts = {"Input": step.input, "Output": step.output, "Error": step.error}
    return fold(
        Markup(" ").join([*title, badge("failed", "bad") if step.error else NOTHING]),
        columns(*((name, quoted(shortened(text, STEP_CHARACTERS))) for name, text in texts.items() if text))
        or tag("span", "No text was stored for this step.", style="quiet"),
    )


def timeline(steps: Sequence[Step], until_s: float = 0) -> Chart | None:
    """When each step ran. Give several trials the same `until_s` to put them on one scale."""
    timed = [
        step for _, step in in_tree_order(steps) if step.start_s is not None and step.duration_s is not None
    ]
    if not timed:
        return None
    shown = timed[:MAX_BARS]
    with chart("Timeline of the steps", 0.6 + 0.22 * len(shown)) as (figure, (axes,)):
        drawn: dict[str, object] = {}
        for row, step in enumerate(shown):
            kind = "failed" if step.error else step.kind if step.kind in COLOURS else "other"
            colour = COLOURS.get(kind, charts.GREY)
            # The edge keeps an instant step visible.
            drawn[kind] = axes.barh(
                row,
                step.duration_s or 0,
                0.6,
                step.start_s,
                color=colour,
                edgecolor=colour,
                hatch="///" if step.error else None,
                fill=not step.error,
            )
        charts.name_rows(axes, [step.name for step in shown])
        axes.set_xlim(0, max(axes.get_xlim()[1], until_s))
        first = f", first {len(shown)} of {len(timed):,} steps" if len(timed) > len(shown) else ""
        axes.set_xlabel(f"Time since the task started (s){first}")
        charts.legend(figure, drawn)
    return figure
