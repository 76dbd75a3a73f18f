"""What every span says in the same way, whoever wrote it."""

from datetime import UTC, datetime, timedelta
from typing import Any

from tooltrace._errors import InputError
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._model.span_format import fields_in_resource

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From 1973 to 2262. Seconds, milliseconds or microseconds sent by mistake fall short of it.
_PLAUSIBLE_NS = range(10**17, 2**63)


def from_nanoseconds(nanoseconds: int) -> datetime:
    if nanoseconds not in _PLAUSIBLE_NS:
        raise InputError("a time is missing, or is not in nanoseconds since 1970")
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def seconds_of(span: Span) -> float | None:
    """Return the time taken, which a clock that was set back leaves unknown."""
    is_timed = span.start_ns <= span.end_ns < _PLAUSIBLE_NS.stop
    return (span.end_ns - span.start_ns) / 1e9 if is_timed else None


def common_fields(span: Span) -> dict[str, Any]:
    service = span.resource.get("service.name")
    return fields_in_resource(span.resource) | {
        "service": service if isinstance(service, str) and service else "unknown_service",
        "started_at": from_nanoseconds(span.start_ns),
        "trace_id": span.trace_id,
        "span_id": span.span_id,
    }
