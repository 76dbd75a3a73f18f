"""Writes a call as an OpenTelemetry span, by the GenAI conventions."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from opentelemetry import context, trace
from opentelemetry.trace import Span, Status, StatusCode, TracerProvider

from tooltrace._guard import report_internal, warn_once
from tooltrace._model import span_format
from tooltrace._model.record import FAILURES, CallRecord, Outcome

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ALL_CONTENT = {"TRUE", "SPAN_ONLY", "SPAN_AND_EVENT"}
_NO_CONTENT = {"FALSE", "NO_CONTENT", "EVENT_ONLY"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_KEYS = span_format.KEYS
_WRITTEN_APART = {"tool", "agent", "service", "output_preview", "attributes"}
_UNSET = Status()


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer(span_format.SCOPE)
        resource = self._resource = getattr(provider, "resource", None)
        self.resource_attributes = resource.attributes if resource else {}
        self._resource_service = self.resource_attributes.get("service.name")
        content = os.environ.get(_CONTENT_VARIABLE, "").strip().upper()
        self._with_result = content in _ALL_CONTENT
        self._with_messages = self._with_result or not content
        if not (self._with_messages or content in _NO_CONTENT):
            warn_once(
                _CONTENT_VARIABLE,
                f"{_CONTENT_VARIABLE} has an unknown value, so spans carry no content",
            )
        left_off = _WRITTEN_APART | (
            set() if self._with_messages else {"arguments", "error_message"}
        )
        self._keys = {field: key for field, key in _KEYS.items() if field not in left_off}

    def start(self, tool: str, agent: str | None, started_at: datetime) -> Span:
        return self._tracer.start_span(
            name_of(tool), attributes=for_samplers(tool, agent), start_time=nanoseconds(started_at)
        )

    def may_borrow(self, span: Span) -> bool:
        """Say whether a framework's span goes where ours do."""
        return getattr(span, "resource", None) is self._resource

    @staticmethod
    def make_current(span: Span) -> Any:
        before = context.get_current()
        try:
            return context.attach(trace.set_span_in_context(span, before))
        except BaseException as fault:
            context.attach(before)  # An interrupt may have cost us the token.
            if not isinstance(fault, Exception):
                raise
            report_internal(fault)
            return None

    @staticmethod
    def restore(token: Any) -> None:
        context.detach(token)

    @staticmethod
    def current() -> Span:
        return trace.get_current_span()

    def finish(self, span: Span, record: CallRecord, *, borrowed: bool) -> None:
        """Describe the call on its span. A borrowed span is its framework's to end."""
        if span.is_recording():
            if borrowed:
                span.set_attributes(for_samplers(record.tool, record.agent))
            span.set_attributes(self._attributes(record))
            for event in self._events(record):
                span.add_event(*event)
            if record.outcome in FAILURES:
                span.set_status(self._status(record))
            if borrowed:
                _have_last_word(span, record)
        if not borrowed:
            span.end(times_of(record)[1])

    def _events(self, record: CallRecord) -> Iterator[tuple[str, dict[str, str], int]]:
        for event in record.events:
            details = {"error_type": event.error_type}
            details["message"] = event.message if self._with_messages else None
            yield (
                span_format.EVENT_PREFIX + event.kind,
                {span_format.EVENT_KEYS[key]: text for key, text in details.items() if text},
                nanoseconds(event.at),
            )

    def _status(self, record: CallRecord) -> Status:
        if record.outcome not in FAILURES:
            return _UNSET
        return Status(StatusCode.ERROR, record.error_message if self._with_messages else None)

    def _attributes(self, record: CallRecord) -> dict[str, Any]:
        # This leaves out the fields that are at their defaults.
        present = msgspec.to_builtins(record, builtin_types=(datetime,))
        attributes: dict[Any, Any] = dict(
            zip(map(self._keys.get, present), present.values(), strict=True)
        )
        del attributes[None]  # Where the fields with no key of their own have landed.
        if record.service != self._resource_service:
            attributes[_KEYS["service"]] = record.service
        if record.attributes:
            attributes[_KEYS["attributes"]] = msgspec.json.encode(record.attributes).decode()
        if self._with_result and record.outcome is Outcome.OK and record.output_preview is not None:
            attributes[_KEYS["output_preview"]] = record.output_preview
        return attributes


def _have_last_word(span: Any, record: CallRecord) -> None:
    """Frameworks go on to set a vaguer or a false error, and their clocks count our own work."""
    set_attributes, end = span.set_attributes, span.end
    end_time = span.start_time + round((record.duration_seconds or 0) * 1e9)

    def set_others(attributes: Any) -> None:
        set_attributes({key: attributes[key] for key in attributes if key != _KEYS["error_type"]})

    def end_with_the_call(*args: object, **kwargs: object) -> None:
        for name in ("set_attributes", "set_attribute", "set_status", "end"):
            vars(span).pop(name, None)
        end(end_time)

    span.set_attributes = set_others
    span.set_attribute = lambda key, value: set_others({key: value})
    span.set_status = lambda *args, **kwargs: None
    span.end = end_with_the_call


def name_of(tool: str) -> str:
    return f"{span_format.OPERATION} {tool}"


def times_of(record: CallRecord) -> tuple[int, int]:
    start = nanoseconds(record.started_at)
    return start, start + round((record.duration_seconds or 0) * 1e9)


def for_samplers(tool: str, agent: str | None) -> dict[str, str]:
    attributes = {span_format.OPERATION_KEY: span_format.OPERATION, _KEYS["tool"]: tool}
    if agent is not None:
        attributes[_KEYS["agent"]] = agent
    return attributes


def nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000
