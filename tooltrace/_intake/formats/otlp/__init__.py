"""OpenTelemetry spans, ours and other tracers'."""

from typing import Any

from tooltrace._intake.formats.otlp.conversion import convert
from tooltrace._intake.formats.otlp.decoding import ENVELOPE_KEYS, spans_in_json
from tooltrace._intake.received import Converted
from tooltrace._intake.screen import Screen

NAME = "OTLP JSON"
# A Collector may write every signal to one file.
_KEYS = ENVELOPE_KEYS | {"resourceMetrics", "resourceLogs", "resourceProfiles"}


def recognises(value: dict[str, Any]) -> bool:
    return not value or ("tool" not in value and not _KEYS.isdisjoint(value))


def read(value: dict[str, Any], screen: Screen) -> Converted:
    return convert(spans_in_json(value), screen)
