"""Writes calls as spans that the host's own tracer provider makes and exports."""

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanContext, TracerProvider

from tooltrace._model import span_format
from tooltrace._model.record import CallRecord, CallStart
from tooltrace._sinks.spans.writer import (
    CallSpan,
    SpanWriter,
    initial_attributes,
    span_name,
    span_times,
    to_nanoseconds,
)


class HostSpans:
    """Opens spans with the host's provider."""

    # Opens a copy of a span for tooltrace's own exporter. It is set if that has an endpoint too.
    open_copy: Callable[[CallStart, SpanContext, SpanContext], CallSpan] | None = None

    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer(span_format.SCOPE)
        self.writer = SpanWriter(getattr(provider, "resource", None))

    def open(self, start: CallStart, framework_span: Span | None = None) -> CallSpan:
        """Start the call's span, or borrow `framework_span` if it belongs to the same provider."""
        if (
            framework_span is not None
            and getattr(framework_span, "resource", None) is self.writer.resource
        ):
            span = framework_span
        else:
            span = self._tracer.start_span(
                span_name(start.tool),
                attributes=initial_attributes(start.tool, start.agent),
                start_time=to_nanoseconds(start.started_at),
            )
        copy = (
            self.open_copy(start, *_parent_and_own_ids(span, span is framework_span))
            if self.open_copy
            else None
        )
        return _HostSpan(span, self.writer, copy, is_borrowed=span is framework_span)

    def write_turn(self, attributes: dict[str, str], at_ns: int) -> bool:
        """Write a turn's span, and say whether it is exported."""
        span = self._tracer.start_span(
            span_format.TURN_SPAN, attributes=attributes, start_time=at_ns
        )
        span.end(at_ns)
        return span.get_span_context().trace_flags.sampled


def _parent_and_own_ids(span: Span, is_borrowed: bool) -> tuple[SpanContext, SpanContext]:
    """Return the ids of a new span's parent, and its own."""
    ids, current = span.get_span_context(), trace.get_current_span().get_span_context()
    if is_borrowed:
        return getattr(span, "parent", None) or trace.INVALID_SPAN_CONTEXT, ids
    # A provider that records nothing hands back the current span.
    return current, trace.INVALID_SPAN_CONTEXT if ids == current else ids


class _HostSpan(CallSpan):
    """Writes a call on a span of the host's provider, and on its copy if there is one."""

    # The borrowed span's real `end`, once `keep_open` has taken that from its framework.
    _end: Callable[[int], None] | None = None

    def __init__(
        self, span: Span, writer: SpanWriter, copy: CallSpan | None, *, is_borrowed: bool
    ) -> None:
        self.span, self.is_borrowed = span, is_borrowed
        self._writer, self._copy = writer, copy
        if copy is not None:
            self.trace_id, self.span_id, self.is_sampled = (
                copy.trace_id,
                copy.span_id,
                copy.is_sampled,
            )
        elif (ids := span.get_span_context()).is_valid:
            self.trace_id = ids.trace_id.to_bytes(16).hex()
            self.span_id = ids.span_id.to_bytes(8).hex()
            self.is_sampled = ids.trace_flags.sampled

    def keep_open(self) -> None:
        span: Any = self.span
        if self.is_borrowed and self._end is None:
            self._end, span.end = span.end, lambda *args, **kwargs: None

    def on_end(self, record: CallRecord) -> None:
        """Write the record on the span, and end the span unless its framework will."""
        span = self.span
        if self._copy is not None:
            self._copy.on_end(record)
        if span.is_recording():
            if self.is_borrowed:
                span.set_attributes(initial_attributes(record.tool, record.agent))
            self._writer.write(span, record)
            if self.is_borrowed and self._end is None:
                _lock_status_and_end_time(span, record)
        if self._end is not None:
            self._end(span_times(record)[1])
        elif not self.is_borrowed:
            span.end(span_times(record)[1])


def _lock_status_and_end_time(span: Any, record: CallRecord) -> None:
    """Keep a framework from changing the status, error type and duration of its own span.

    Frameworks go on to set a vaguer or a false error, and their clocks would count the recording.
    OpenTelemetry has no hook for this, so the span's methods are replaced until it ends.
    """
    set_attributes, end = span.set_attributes, span.end
    end_time = span.start_time + round((record.duration_seconds or 0) * 1e9)
    error_type = span_format.KEYS["error_type"]

    def set_others(attributes: Any) -> None:
        set_attributes({key: attributes[key] for key in attributes if key != error_type})

    def end_with_the_call(*args: object, **kwargs: object) -> None:
        for name in ("set_attributes", "set_attribute", "set_status", "end"):
            vars(span).pop(name, None)
        end(end_time)

    span.set_attributes = set_others
    span.set_attribute = lambda key, value: set_others({key: value})
    span.set_status = lambda *args, **kwargs: None
    span.end = end_with_the_call
