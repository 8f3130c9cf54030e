"""Gives each trial the spans that its task and evaluators start."""

import re
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from .values import to_json

STRAY_CALL = "a model call ran in a thread without the task's context; use `contextvars.copy_context().run`"


@dataclass(eq=False)
class Recording:
    """What one trial has done so far."""

    entry: int
    reuse: bool = False  # the parent may have stored replies for its model calls
    trace_id: str | None = None
    root: Any = None  # the span that was current when the task started
    spans: list[tuple[Span, bool]] = field(default_factory=list)  # each with: started by an evaluator
    calls: list[Any] = field(default_factory=list)  # each a `WatchedCall`
    scores: dict[object, dict[str, Any]] = field(default_factory=dict)
    failures: list[dict[str, str]] = field(default_factory=list)
    output: dict[str, Any] = field(default_factory=dict)
    start_ns: int = 0
    latency_s: float | None = None
    latency_at_most_s: float | None = None
    returned_at: float = 0.0
    steps_missing: str | None = None

    def has_open_model_call(self) -> bool:
        return any(not (judge or span.end_time) and _calls_model(span) for span, judge in self.spans)


@dataclass(frozen=True)
class CodeScope:
    """Whose code is running, and for which trial."""

    role: Literal["script", "sdk", "task", "evaluator"]
    recording: Recording | None = None


SCRIPT = CodeScope("script")
scope: ContextVar[CodeScope] = ContextVar("agent_eval_scope", default=SCRIPT)


def _has_attribute(span: ReadableSpan, pattern: str) -> bool:
    return any(re.search(pattern, key) and ".metadata." not in key for key in span.attributes or ())


def has_usage(span: ReadableSpan) -> bool:
    return _has_attribute(span, "usage|token_count|cost_details")


def _calls_model(span: ReadableSpan) -> bool:
    kind = (span.attributes or {}).get("langfuse.observation.type")
    return kind == "generation" or _has_attribute(span, "model")


class SpanCollector(SpanProcessor):
    def __init__(self) -> None:
        self.running: dict[int, Recording] = {}  # by entry
        self._providers: list[Any] = []
        self._strays: set[int] = set()

    def attach(self, provider: Any) -> None:
        if hasattr(provider, "add_span_processor") and provider not in self._providers:
            self._providers.append(provider)
            provider.add_span_processor(self)

    def by_trace(self, trace_id: str | None) -> Recording | None:
        running = list(self.running.values())
        return next((one for one in running if trace_id and one.trace_id == trace_id), None)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        current = scope.get()
        if current.recording:
            current.recording.spans.append((span, current.role == "evaluator"))
        elif current.role == "script" and (running := list(self.running.values())):
            # A thread that the task started does not inherit its context.
            owner = self.by_trace(trace.format_trace_id(span.context.trace_id))
            if owner := owner or (running[0] if len(running) == 1 else None):
                owner.spans.append((span, bool(owner.returned_at)))
            else:
                self._strays.add(span.context.span_id)

    def on_end(self, span: ReadableSpan) -> None:
        if self._strays and span.context.span_id in self._strays and has_usage(span):
            for recording in list(self.running.values()):
                recording.steps_missing = STRAY_CALL

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True


def _event_attributes(span: Span) -> dict[str, Any]:
    """Strands puts arguments and results in events. As attributes, they pass the masks like any others."""
    return {
        key if key.startswith("gen_ai.") else f"{event.name}.{key}": value
        for event in span.events
        if event.name.startswith("gen_ai.")
        for key, value in (event.attributes or {}).items()
    }


def span_record(span: Span, judge: bool) -> dict[str, Any]:
    failed = span.status.status_code is trace.StatusCode.ERROR
    return {
        "id": trace.format_span_id(span.context.span_id),
        "parent": trace.format_span_id(span.parent.span_id) if span.parent else None,
        "name": str(span.name),
        "scope": span.instrumentation_scope.name if span.instrumentation_scope else "",
        "start_ns": span.start_time,
        "end_ns": span.end_time or time.time_ns(),
        "attributes": {
            key: value if type(value) in (str, int, bool) else to_json(value)
            for key, value in {**_event_attributes(span), **(span.attributes or {})}.items()
            if not key.startswith("langfuse.experiment.")
        },
        "error": (span.status.description or "error") if failed else None,
        "judge": judge,
    }
