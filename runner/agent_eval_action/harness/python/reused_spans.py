"""Marks the spans of reused model calls on their way to Langfuse, so that they cost nothing there."""

from opentelemetry.sdk.trace import ReadableSpan

from .spans import has_usage

MARKS = {"langfuse.observation.cost_details": '{"total":0}', "langfuse.observation.metadata.reused": "true"}

# By trace: when each model call started, and whether it was reused. Spans leave after their trial has ended.
_calls: dict[str, list[tuple[int, bool]]] = {}


def note_call(trace_id: str | None, start_ns: int, reused: bool) -> None:
    if trace_id:
        _calls.setdefault(trace_id, []).append((start_ns, reused))


def marked(span: ReadableSpan) -> ReadableSpan:
    """The span, or a marked copy. Our own record keeps what the call would have cost."""
    calls = sorted(_calls.get(f"{span.context.trace_id:032x}", ()))
    if not calls or not has_usage(span):
        return span
    ended = [call for call in calls if call[0] <= (span.end_time or 0)]
    # A script may record a call after making it.
    own = [call for call in ended if call[0] >= (span.start_time or 0)] or ended[-1:]
    if not own or not all(reused for _, reused in own):
        return span
    attributes = {**(span.attributes or {}), **MARKS}
    return ReadableSpan(
        span.name, span.context, span.parent, span.resource, attributes, span.events, span.links, span.kind,
        None, span.status, span.start_time, span.end_time, span.instrumentation_scope,
    )  # fmt: skip
