"""Records the GenAI conventions' duration histogram, for a host that has a meter provider."""

from typing import Any

from tooltrace._model.record import TIMED, CallRecord
from tooltrace._model.span_format import KEYS, SCOPE

_STANDARD_BUCKETS = [0.01 * 2**step for step in range(14)]
_MAX_ATTRIBUTE_SETS = 2000


class OtelHistogram:
    """Records `gen_ai.execute_tool.duration`, with a bounded number of attribute sets."""

    def __init__(self) -> None:
        self._histogram: Any = None
        self._attribute_sets: set[tuple[str | None, ...]] = set()

    def record(self, record: CallRecord) -> None:
        """Record a timed call's duration. Past the limit of attribute sets, use `_other`."""
        if record.duration_seconds is None or record.outcome not in TIMED:
            return
        values = (record.tool, record.error_type, record.agent)
        if values not in self._attribute_sets:
            if len(self._attribute_sets) < _MAX_ATTRIBUTE_SETS:
                self._attribute_sets.add(values)
            else:
                values = ("_other", record.error_type and "_OTHER", None)
        keys = (KEYS["tool"], KEYS["error_type"], KEYS["agent"])
        attributes = {key: value for key, value in zip(keys, values, strict=True) if value}
        self._histogram = self._histogram or _create_histogram()
        self._histogram.record(record.duration_seconds, attributes)


def _create_histogram() -> Any:
    from opentelemetry import metrics

    # Until the host sets a provider this is a stand-in that records nothing.
    return metrics.get_meter(SCOPE).create_histogram(
        "gen_ai.execute_tool.duration",
        unit="s",
        description="Duration of tool executions.",
        explicit_bucket_boundaries_advisory=_STANDARD_BUCKETS,
    )
