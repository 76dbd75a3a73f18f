"""Reads a record back from a span that tooltrace wrote."""

from typing import Any

from tooltrace import _span_format as span_format
from tooltrace._intake.otlp import Span, parse_json
from tooltrace._intake.screen import Screen
from tooltrace._intake.span_facts import moment, service_of, timing
from tooltrace._record import CallRecord

_EVENT_KINDS = {span_format.EVENT_PREFIX + kind: kind for kind in ("failed_attempt", "progress")}


def is_own(span: Span) -> bool:
    return span_format.KEYS["id"] in span.attributes


def read(span: Span, screen: Screen) -> CallRecord:
    started_at, seconds = timing(span)
    fields: dict[str, Any] = {
        "service": service_of(span),
        "started_at": started_at,
        # A call that was never timed has a span of no length.
        "duration_seconds": seconds or None,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
    }
    for field, key in span_format.KEYS.items():
        if span.attributes.get(key) is not None:
            fields[field] = span.attributes[key]
    if isinstance(fields.get("attributes"), str):
        fields["attributes"] = parse_json(fields["attributes"])
    fields["events"] = [
        {"kind": _EVENT_KINDS[event.name], "at": moment(event.at_ns)}
        | {field: event.attributes.get(key) for field, key in span_format.EVENT_KEYS.items()}
        for event in span.events
        if event.name in _EVENT_KINDS
    ]
    return screen.record(fields)
