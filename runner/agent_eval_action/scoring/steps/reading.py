"""A trial's steps: from its spans or, where those show no call, from what its output reports."""

from typing import Any

from agent_eval_action.model.events import Span
from agent_eval_action.model.runs import Step, as_text
from agent_eval_action.scoring.steps.content import MAX_CONTEXT_CHARACTERS, cut
from agent_eval_action.scoring.steps.conventions import as_dollars, instrumentation, read_span, set_text
from agent_eval_action.scoring.steps.repeats import MODEL_CALLS, drop_repeats
from agent_eval_action.scoring.steps.usage import buckets

REPORTED = "reported:"  # starts the id of a step that was read from the output, and so has no span


def read_steps(spans: list[Span], start_ns: int, output: Any) -> tuple[list[Step], list[Step]]:
    """The agent's steps in order of start, and the model calls that evaluators made."""
    agent = _from_spans([span for span in spans if not span.judge], start_ns)
    if isinstance(output, dict) and not any(step.kind in ("model", "tool") for step in agent):
        agent += _reported_tools(output)
        if not any(step.usage for step in agent if step.kind != "embedding"):
            agent += _reported_usage(output)
    judge = [
        step
        for step in _from_spans([span for span in spans if span.judge], start_ns)
        if step.kind in MODEL_CALLS or step.usage or step.reported_cost_usd
    ]
    _forget_absent_parents(judge)
    return agent, judge


def span_id(step: Step) -> str | None:
    """The observation that a score of this step attaches to, if there is one."""
    return None if step.id.startswith(REPORTED) else step.id


def _from_spans(spans: list[Span], start_ns: int) -> list[Step]:
    if not spans:
        return []
    spans = _in_order(spans)
    steps = [read_span(span, start_ns) for span in spans]
    _forget_absent_parents(steps)
    drop_repeats(steps, {span.id: instrumentation(span) for span in spans})
    return steps


def _in_order(spans: list[Span]) -> list[Span]:
    """By start. On a coarse clock many tie; they arrived as they ended, children before their parent."""
    arrival = {span.id: number for number, span in enumerate(spans)}
    first_below: dict[str | None, int] = {span.id: arrival[span.id] for span in spans}
    for span in spans:
        first_below[span.parent] = min(first_below.get(span.parent, 0), first_below[span.id])
    return sorted(spans, key=lambda span: (span.start_ns, first_below[span.id], -arrival[span.id]))


def _forget_absent_parents(steps: list[Step]) -> None:
    recorded = {step.id for step in steps}
    for step in steps:
        if step.parent not in recorded:
            step.parent = None


def _reported_tools(output: dict[str, Any]) -> list[Step]:
    calls = output.get("tools")
    steps = []
    for number, call in enumerate(calls if isinstance(calls, list) else [], start=1):
        fields = call if isinstance(call, dict) else {"name": call}
        if isinstance(fields.get("name"), str):
            error = cut(as_text(fields["error"]), MAX_CONTEXT_CHARACTERS) if fields.get("error") else None
            step = Step(f"{REPORTED}{number}", "tool", fields["name"], error=error)
            set_text(step, fields.get("arguments"), fields.get("result"))
            steps.append(step)
    return steps


def _reported_usage(output: dict[str, Any]) -> list[Step]:
    details = output.get("usage")
    if not isinstance(details, dict):
        return []
    usage = buckets(details)
    cost = as_dollars(details.get("cost_usd", details.get("cost", output.get("cost_usd"))))
    if cost is None and usage.keys().isdisjoint(("input", "output", "total")):
        return []  # an output that happens to have a field of that name
    model = as_text(details.get("model") or output.get("model")) or None
    return [Step(f"{REPORTED}usage", "model", "agent", model=model, usage=usage, reported_cost_usd=cost)]
