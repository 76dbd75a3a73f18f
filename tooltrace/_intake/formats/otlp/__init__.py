"""Reads OpenTelemetry spans, whether tooltrace or another tracer wrote them."""

from typing import Any

from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import spans_in_json
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.received import ConvertedSpans

NAME = "OTLP JSON"
# A Collector may write every signal to one file.
_KEYS = frozenset(
    {"resourceSpans", "resource_spans", "batches"}
    | {"resourceMetrics", "resourceLogs", "resourceProfiles"}
)


def recognises(value: dict[str, Any]) -> bool:
    # Tempo and Jaeger's own API each put an envelope around it.
    held = (value, value.get("trace"), value.get("result"))
    return not value or any(isinstance(one, dict) and not _KEYS.isdisjoint(one) for one in held)


def read(value: dict[str, Any], sanitizer: Sanitizer) -> ConvertedSpans:
    return convert_spans(spans_in_json(value), sanitizer)
