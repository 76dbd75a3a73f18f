"""Reads a record back from a span that tooltrace wrote."""

from tooltrace._intake.files import parse_json
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.formats.otlp.span_facts import common_fields, from_nanoseconds, seconds_of
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model import span_format
from tooltrace._model.record import CallRecord

_EVENT_KINDS = {span_format.EVENT_PREFIX + kind: kind for kind in ("failed_attempt", "progress")}


def is_own(span: Span) -> bool:
    return span_format.KEYS["id"] in span.attributes


def read(span: Span, sanitizer: Sanitizer) -> CallRecord:
    fields = common_fields(span)
    # A call that was never timed has a span of no length.
    fields["duration_seconds"] = seconds_of(span) or None
    for field, key in span_format.KEYS.items():
        if span.attributes.get(key) is not None:
            fields[field] = span.attributes[key]
    if isinstance(fields.get("attributes"), str):
        fields["attributes"] = parse_json(fields["attributes"])
    fields["events"] = [
        {"kind": _EVENT_KINDS[event.name], "at": from_nanoseconds(event.at_ns)}
        | {field: event.attributes.get(key) for field, key in span_format.EVENT_KEYS.items()}
        for event in span.events
        if event.name in _EVENT_KINDS
    ]
    return sanitizer.parse_record(fields)
