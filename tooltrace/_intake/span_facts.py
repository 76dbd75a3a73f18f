"""What every span says in the same way, whoever wrote it."""

from datetime import UTC, datetime, timedelta

from tooltrace._errors import InputError
from tooltrace._intake.otlp import Span

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From 1973 to 2262. Seconds, milliseconds or microseconds sent by mistake fall short of it.
_PLAUSIBLE_NS = range(10**17, 2**63)


def moment(nanoseconds: int) -> datetime:
    if nanoseconds not in _PLAUSIBLE_NS:
        raise InputError("a time is missing, or is not in nanoseconds since 1970")
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def timing(span: Span) -> tuple[datetime, float | None]:
    """Return the start and the seconds taken, which a clock that was set back leaves unknown."""
    is_timed = span.start_ns <= span.end_ns < _PLAUSIBLE_NS.stop
    return moment(span.start_ns), (span.end_ns - span.start_ns) / 1e9 if is_timed else None


def resource_text(span: Span, key: str) -> str | None:
    value = span.resource.get(key)
    return value if isinstance(value, str) and value else None


def service_of(span: Span) -> str:
    return resource_text(span, "service.name") or "unknown_service"
