"""Traces as Jaeger's Download JSON and its query API give them."""

from collections.abc import Iterator
from typing import Any

from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import Event, Span, hex_id
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.messages.parts import Fields, each_fields, fields, text
from tooltrace._rules.received import ConvertedSpans

NAME = "a download from Jaeger"


def recognises(value: dict[str, Any]) -> bool:
    return any(
        trace.keys() >= {"traceID", "spans"} for trace in (value, *each_fields(value.get("data")))
    )


def read(value: dict[str, Any], sanitizer: Sanitizer) -> ConvertedSpans:
    traces = (value, *each_fields(value.get("data")))
    return convert_spans((span for trace in traces for span in _spans(trace)), sanitizer)


def _spans(trace: Fields) -> Iterator[Span]:
    """Convert the spans of a Jaeger trace to OTLP's form."""
    processes = fields(trace.get("processes"))
    for span in each_fields(trace.get("spans")):
        tags = _tags(span.get("tags"))
        process = fields(span.get("process") or processes.get(str(span.get("processID"))))
        parents = (r for r in each_fields(span.get("references")) if r.get("refType") == "CHILD_OF")
        start_ns = _nanoseconds(span.get("startTime"))
        yield Span(
            _id(span.get("traceID"), 16),
            _id(span.get("spanID"), 8),
            _id(next(parents, {}).get("spanID") or span.get("parentSpanID"), 8),
            text(span.get("operationName")) or "",
            text(tags.get("span.kind")) or "internal",
            start_ns,
            start_ns + _nanoseconds(span.get("duration")),
            tags,
            [_event(log) for log in each_fields(span.get("logs"))],
            tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
            text(tags.get("otel.status_description")) or "",
            text(tags.get("otel.scope.name") or tags.get("otel.library.name")) or "",
            _tags(process.get("tags")) | {"service.name": process.get("serviceName")},
        )


def _event(log: Fields) -> Event:
    details = _tags(log.get("fields"))
    return Event(text(details.get("event")) or "", _nanoseconds(log.get("timestamp")), details)


def _tags(pairs: object) -> dict[str, Any]:
    return {str(pair.get("key")): pair.get("value") for pair in each_fields(pairs)}


def _id(given: object, size: int) -> str:
    """Return an id as hex of `size` bytes, with the leading zeros that Jaeger leaves off."""
    return hex_id((text(given) or "").zfill(2 * size), size)


def _nanoseconds(microseconds: Any) -> int:
    is_number = type(microseconds) in (int, float) and abs(microseconds) < 2**63
    return round(microseconds) * 1000 if is_number else 0
