"""Provides metrics without locks, for a process that does not share its counts through files.

The Prometheus client takes a lock for each of a call's six updates, and walks through a histogram's
buckets one by one. With its classes a call costs an eighth more, and a sixth more with exemplars.
`Metrics` holds one lock for all the updates of a call instead.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client import metrics as client_metrics
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString


class LocklessValue:
    """Holds a counter or a gauge, with those methods of the client's that `Metrics` uses."""

    __slots__ = ("function", "value")

    def __init__(self) -> None:
        self.value = 0.0
        self.function: Callable[[], float] | None = None

    def inc(self, amount: float = 1.0) -> None:
        self.value += amount

    def set(self, value: float) -> None:
        self.value = value

    def set_function(self, function: Callable[[], float]) -> None:
        self.function = function


class LocklessHistogram:
    """Counts observations in buckets, and keeps each bucket's latest exemplar."""

    __slots__ = ("bounds", "counts", "exemplars", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = [*map(float, bounds), float("inf")]
        self.counts = [0] * len(self.bounds)
        self.total = 0.0
        self.exemplars: dict[int, tuple[dict[str, str], float, float]] = {}

    def observe(self, value: float, exemplar: dict[str, str] | None = None) -> None:
        bucket = bisect_left(self.bounds, value)
        self.counts[bucket] += 1
        self.total += value
        if exemplar:
            self.exemplars[bucket] = exemplar, value, time.time()

    def add_to(self, metric: Metric, labels: dict[str, str]) -> None:
        """Add the cumulative buckets, the count and the sum to a metric that is being scraped."""
        counts = list(accumulate(self.counts.copy()))
        for bucket, (bound, count) in enumerate(zip(self.bounds, counts, strict=True)):
            latest = self.exemplars.get(bucket)
            edge = {"le": floatToGoString(bound)}  # type: ignore[no-untyped-call]
            exemplar = Exemplar(*latest) if latest else None
            metric.add_sample(f"{metric.name}_bucket", labels | edge, count, exemplar=exemplar)
        metric.add_sample(f"{metric.name}_count", labels, counts[-1])
        metric.add_sample(f"{metric.name}_sum", labels, self.total)


class MetricFamily:
    """Holds a metric with labels: one value or histogram for each set of label values."""

    def __init__(
        self,
        kind: str,
        name: str,
        documentation: str,
        labels: Sequence[str],
        buckets: Sequence[float],
    ) -> None:
        self._header = name, documentation, kind
        self._labelnames = labels
        self._buckets = buckets
        self._children: dict[tuple[str, ...], LocklessValue | LocklessHistogram] = {}
        self._created: dict[tuple[str, ...], float] = {}

    def labels(self, *values: str) -> LocklessValue | LocklessHistogram:
        """Return the series with these label values, creating it at zero if need be."""
        key = tuple(map(str, values))
        if key not in self._children:
            self._created[key] = time.time()
            self._children[key] = (
                LocklessHistogram(self._buckets) if self._buckets else LocklessValue()
            )
        return self._children[key]

    def describe(self) -> Iterator[Metric]:
        yield Metric(*self._header)

    def collect(self) -> Iterator[Metric]:
        """Yield the metric with a sample of each series, for a scrape."""
        metric = Metric(*self._header)
        name = f"{metric.name}_total" if metric.type == "counter" else metric.name
        # The dashboards need creation times to tell a new series from one that is newly scraped.
        # The client has a documented switch for them, but no public way to read it.
        with_created = metric.type != "gauge" and getattr(client_metrics, "_use_created", True)
        for values, child in self._children.copy().items():
            labels = dict(zip(self._labelnames, values, strict=True))
            if isinstance(child, LocklessValue):
                metric.add_sample(name, labels, child.function() if child.function else child.value)
            else:
                child.add_to(metric, labels)
            if with_created:
                metric.add_sample(f"{metric.name}_created", labels, self._created[values])
        yield metric
