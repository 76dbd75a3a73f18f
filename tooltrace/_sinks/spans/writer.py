"""Writes a call as an OpenTelemetry span, by the GenAI conventions."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, Status, StatusCode

from tooltrace._guard import report_internal, warn_once
from tooltrace._model import span_format
from tooltrace._model.record import FAILURES, CallRecord, Outcome
from tooltrace._sinks.sink import Sink

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ALL_CONTENT = {"TRUE", "SPAN_ONLY", "SPAN_AND_EVENT"}
_NO_CONTENT = {"FALSE", "NO_CONTENT", "EVENT_ONLY"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_KEYS = span_format.KEYS
# These fields are written when the span starts, or only under some condition.
_SPECIAL_FIELDS = {"tool", "agent", "service", "output_preview", "attributes"}
_UNSET = Status()
# The key of the current span in a context. Using it directly spares a call a twentieth of its cost.
(SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())


class SpanWriter:
    """Turns records into the attributes, events and status of spans with one resource."""

    def __init__(self, resource: Any) -> None:
        self.resource = resource
        self.resource_attributes = resource.attributes if resource else {}
        self._resource_service = self.resource_attributes.get("service.name")
        content = os.environ.get(_CONTENT_VARIABLE, "").strip().upper()
        self._with_result = content in _ALL_CONTENT
        self.with_messages = self._with_result or not content
        if not (self.with_messages or content in _NO_CONTENT):
            warn_once(
                _CONTENT_VARIABLE,
                f"{_CONTENT_VARIABLE} has an unknown value, so spans carry no content",
            )
        left_off = _SPECIAL_FIELDS | (
            set() if self.with_messages else {"arguments", "error_message", "uncorrected_message"}
        )
        self._keys = {field: key for field, key in _KEYS.items() if field not in left_off}

    def write(self, span: Span, record: CallRecord) -> None:
        """Write the record on a span that has its `initial_attributes` already."""
        span.set_attributes(self.attributes(record))
        for event in self.events(record):
            span.add_event(*event)
        if record.outcome in FAILURES:
            span.set_status(self.status(record))

    def events(self, record: CallRecord) -> Iterator[tuple[str, dict[str, str], int]]:
        """Yield the name, attributes and time of a span event for each of the record's events."""
        for event in record.events:
            details = {"error_type": event.error_type}
            details["message"] = event.message if self.with_messages else None
            yield (
                span_format.EVENT_PREFIX + event.kind,
                {span_format.EVENT_KEYS[key]: text for key, text in details.items() if text},
                to_nanoseconds(event.at),
            )

    def status(self, record: CallRecord) -> Status:
        """Return the span's status: an error for a failed call, and otherwise unset."""
        if record.outcome not in FAILURES:
            return _UNSET
        return Status(StatusCode.ERROR, record.error_message if self.with_messages else None)

    def attributes(self, record: CallRecord) -> dict[str, Any]:
        """Return the record's span attributes, apart from the `initial_attributes`."""
        # This leaves out the fields that are at their defaults.
        present = msgspec.to_builtins(record, builtin_types=(datetime,))
        attributes: dict[Any, Any] = dict(
            zip(map(self._keys.get, present), present.values(), strict=True)
        )
        del attributes[None]  # The fields that `_keys` lacks were all mapped to None.
        if record.service != self._resource_service:
            attributes[_KEYS["service"]] = record.service
        if record.attributes:
            attributes[_KEYS["attributes"]] = msgspec.json.encode(record.attributes).decode()
        if self._with_result and record.outcome is Outcome.OK and record.output_preview is not None:
            attributes[_KEYS["output_preview"]] = record.output_preview
        return attributes


class CallSpan(Sink):
    """Holds the span of one live call, and acts as that call's first sink."""

    label = "spans"
    # The span that is current inside the tool.
    span: Span
    # The ids in hex, as the record has them. They are None if the provider gives no valid ids.
    trace_id: str | None = None
    span_id: str | None = None
    is_sampled = False
    # Whether this is a framework's own span for the call, which the framework will end.
    is_borrowed = False

    def attach(self, inner: Span | None = None) -> object:
        """Make the span current, or `inner` if given, and return the token for `detach`."""
        before = context.get_current()
        try:
            return context.attach(Context(before | {SPAN_KEY: inner or self.span}))
        except BaseException as fault:
            context.attach(before)  # An interrupt may have lost the token.
            if not isinstance(fault, Exception):
                raise
            report_internal(fault)
            return None

    def keep_open(self) -> None:
        """Make a borrowed span last until the call ends, whenever its framework ends it."""

    detach: Callable[[Any], None] = staticmethod(context.detach)
    current: Callable[[], Span] = staticmethod(trace.get_current_span)


def span_name(tool: str) -> str:
    return f"{span_format.OPERATION} {tool}"


def span_times(record: CallRecord) -> tuple[int, int]:
    """Return the span's start and end, in nanoseconds since 1970."""
    start = to_nanoseconds(record.started_at)
    return start, start + round((record.duration_seconds or 0) * 1e9)


def initial_attributes(tool: str, agent: str | None) -> dict[str, str]:
    """Return the attributes that a span has from its start, where a sampler can see them."""
    attributes = {span_format.OPERATION_KEY: span_format.OPERATION, _KEYS["tool"]: tool}
    if agent is not None:
        attributes[_KEYS["agent"]] = agent
    return attributes


def to_nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000
