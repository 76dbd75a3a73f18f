"""Turns a store's totals into the same Prometheus metrics that a recording process exposes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import inf

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tooltrace._model.record import Outcome
from tooltrace._services.serve.totals import HistogramTotals, Totals
from tooltrace._sinks.metrics import DURATION_BUCKETS, OUTPUT_BUCKETS, Metrics
from tooltrace._store import RunningCall

# A store does not know whose calls it lost.
_NO_SERVICE = "_unknown"

SeriesKey = tuple[str, ...]


class MetricsSnapshot(Collector):
    """The metrics at one moment."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families

    def series(self) -> set[SeriesKey]:
        """Return a key for each series: its name and its label values."""
        return {(s.name, *s.labels.values()) for f in self._families for s in f.samples}

    def with_new_series_at_zero(self, scraped: set[SeriesKey]) -> "MetricsSnapshot":
        """Return a copy in which every counter that is not in `scraped` is zero.

        `increase()` misses whatever a counter holds when Prometheus first sees it. Starting at zero
        makes the first calls of a new tool count at the next scrape.
        """
        families = []
        for family in self._families:
            copy = Metric(family.name, family.documentation, family.type)
            copy.samples = [
                sample
                if family.type == "gauge" or (sample.name, *sample.labels.values()) in scraped
                else sample._replace(value=0)
                for sample in family.samples
            ]
            families.append(copy)
        return MetricsSnapshot(families)


def build_metrics(totals: Totals, running: Iterable[RunningCall]) -> MetricsSnapshot:
    """Return the metrics for these totals, with the running calls as the in-flight gauge."""
    families = {family.name.removeprefix("tooltrace_"): family for family in Metrics().describe()}

    def add(name: str, labels: dict[str, str], value: float, suffix: str = "_total") -> None:
        families[name].add_sample(families[name].name + suffix, labels, value)

    def add_histogram(
        name: str, labels: dict[str, str], found: HistogramTotals, buckets: Sequence[float]
    ) -> None:
        bounds = [*map(float, buckets), inf]
        counts = list(accumulate(found.counts.get(str(bound), 0) for bound in bounds))
        for bound, count in zip(bounds, counts, strict=True):
            add(name, labels | {"le": floatToGoString(bound)}, count, "_bucket")  # type: ignore[no-untyped-call]
        add(name, labels, counts[-1], "_count")
        add(name, labels, found.total, "_sum")

    in_flight: Counter[tuple[str, str]] = Counter()
    for service, tools in totals.services.items():
        for name, tool in tools.items():
            labels = {"service": service, "tool": name}
            in_flight[service, name] = 0
            for family, label, counts, values in (
                ("calls", "outcome", tool.outcomes, [outcome.value for outcome in Outcome]),
                ("errors", "error_type", tool.errors, list(tool.errors)),
                ("retried_calls", "kind", tool.retried, ["automatic", "model", "both"]),
                ("cache_lookups", "result", tool.cache, ["hit", "miss"]),
            ):
                for value in values:
                    add(family, labels | {label: value}, counts.get(value, 0))
            add_histogram("call_duration_seconds", labels, tool.durations, DURATION_BUCKETS)
            add_histogram("output_chars", labels, tool.outputs, OUTPUT_BUCKETS)
            add("expected_errors", labels, tool.expected_errors)
            add("output_tokens", labels, tool.tokens)
            add("cost", labels, tool.cost)
            add("success_objective", labels, tool.objective, "")

    listed = len(in_flight)
    for call in running:
        key = (call.started.service, call.started.tool)
        in_flight[key if key in in_flight else totals.labels(*key, len(in_flight) - listed)] += 1
    for (service, name), count in in_flight.items():
        add("calls_in_flight", {"service": service, "tool": name}, count, "")
    for sink in ("journal", "spans"):
        add("dropped_records", {"service": _NO_SERVICE, "sink": sink}, totals.dropped.get(sink, 0))
    return MetricsSnapshot(list(families.values()))
