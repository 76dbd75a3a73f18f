"""Counts calls in Prometheus metrics, with every label bounded."""

import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, values
from prometheus_client.registry import Collector

from tooltrace._model.record import (
    FAILURES,
    TIMED,
    UNKNOWN_TOOL,
    CallEvent,
    CallRecord,
    CallStart,
    Outcome,
)
from tooltrace._sinks.forking import metrics_collect_lock, metrics_update_lock, register_after_fork
from tooltrace._sinks.lockless_metrics import MetricFamily
from tooltrace._sinks.otel_histogram import OtelHistogram
from tooltrace._sinks.sink import Sink

MAX_TOOLS = 500
# How many of those may be names that never reached a tool, since a model may have invented them.
MAX_UNPROVEN_TOOLS = 20
MAX_ERROR_TYPES_PER_TOOL = 20
OTHER = "_other"
DURATION_BUCKETS = (
    *(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1, 2.5, 5, 10, 30, 60, 120, 300, 600),
)
OUTPUT_BUCKETS = (0, 10, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000)
_LABELS = ("service", "tool")
_IS_MULTIPROCESS: bool = values.ValueClass._multiprocess
# Looking up an enum's member is slow, and every call needs this one.
_UNKNOWN_TOOL_OUTCOME = Outcome.UNKNOWN_TOOL


def _create_metric(
    kind: type, name: str, documentation: str, labels: Sequence[str] = _LABELS, **options: Any
) -> Any:
    """Create a lockless metric, or the client's own `kind` if workers share their counts."""
    name = f"tooltrace_{name}"
    if _IS_MULTIPROCESS:  # Workers share their counts through the client's files.
        return kind(name, documentation, labels, registry=None, **options)
    return MetricFamily(
        kind.__name__.lower(), name, documentation, labels, options.get("buckets", ())
    )


class ToolMetrics:
    """Holds one tool's series. They start at zero, so that `increase()` sees the first call."""

    def __init__(self, metrics: "Metrics", labels: tuple[str, str]) -> None:
        self.labels = labels
        self.calls = {outcome: metrics.calls.labels(*labels, outcome) for outcome in Outcome}
        self.retried = {
            kind: metrics.retried.labels(*labels, kind) for kind in ("automatic", "model", "both")
        }
        self.cache = {
            True: metrics.cache.labels(*labels, "hit"),
            False: metrics.cache.labels(*labels, "miss"),
        }
        self.duration = metrics.duration.labels(*labels)
        self.output = metrics.output.labels(*labels)
        self.in_flight = metrics.in_flight.labels(*labels)
        self.expected = metrics.expected.labels(*labels)
        self.cost = metrics.cost.labels(*labels)
        self.tokens = metrics.tokens.labels(*labels)
        self.errors: dict[str, Counter] = {}
        self.objective: float | None = None
        # The gauge shows the number of these ids, so a step that is repeated cannot skew it.
        self.running: set[str] = set()
        if not _IS_MULTIPROCESS:
            self.in_flight.set_function(self.running.__len__)

    def write_in_flight(self) -> None:
        """Write the gauge to the files that workers share, where no function can fill it."""
        with metrics_update_lock:
            self.in_flight.set(len(self.running))


# A running call's series if it has any yet, then `tool_exists` and `is_sampled`.
_OpenCall = tuple[ToolMetrics | None, bool, bool]
_NOT_STARTED: _OpenCall = None, False, False


class Metrics(Collector, Sink):
    """Counts calls as a sink, and gives the counts to a Prometheus registry as a collector."""

    label = "metrics"

    def __init__(self) -> None:
        def counter(name: str, documentation: str, *labels: str) -> Any:
            return _create_metric(Counter, name, documentation, labels)

        self.calls = counter("calls", "Tool calls, by how they ended.", *_LABELS, "outcome")
        self.errors = counter("errors", "Failed calls, by error type.", *_LABELS, "error_type")
        self.expected = counter("expected_errors", "Errors that are an ordinary no.", *_LABELS)
        self.retried = counter("retried_calls", "Calls that were retries.", *_LABELS, "kind")
        self.cache = counter("cache_lookups", "Calls that consulted a cache.", *_LABELS, "result")
        self.cost = counter("cost", "Declared cost of the attempts that ran.", *_LABELS)
        self.tokens = counter("output_tokens", "Estimated tokens of results.", *_LABELS)
        self.dropped = counter("dropped_records", "Calls that an output lost.", "service", "sink")
        self.duration = _create_metric(
            Histogram,
            "call_duration_seconds",
            "Duration of calls, automatic retries included.",
            buckets=DURATION_BUCKETS,
        )
        self.output = _create_metric(
            Histogram, "output_chars", "Length of results as text.", buckets=OUTPUT_BUCKETS
        )
        self.in_flight = _create_metric(
            Gauge, "calls_in_flight", "Calls that are running now.", multiprocess_mode="livesum"
        )
        self.objective = _create_metric(
            Gauge,
            "success_objective",
            "The tool's target success rate.",
            multiprocess_mode="mostrecent",
        )
        self._families = [family for family in vars(self).values() if hasattr(family, "collect")]
        self._series: dict[tuple[str, str], ToolMetrics] = {}
        self._unproven: set[tuple[str, str]] = set()
        self._open: dict[str, _OpenCall] = {}
        self._last_counted: str | None = None
        self._otel_histogram = OtelHistogram()
        _instances.add(self)

    @classmethod
    def for_registry(cls, registry: CollectorRegistry) -> "Metrics":
        """Return the registry's metrics, and register them the first time.

        They are kept on the registry, so that they outlive a reload of this module.
        """
        metrics: Metrics | None = vars(registry).get("_tooltrace_metrics")
        if metrics is None:
            metrics = cls()
            registry.register(metrics)
            vars(registry)["_tooltrace_metrics"] = metrics
        return metrics

    def describe(self) -> Iterable[Metric]:
        return [metric for family in self._families for metric in family.describe()]

    def collect(self) -> Iterable[Metric]:
        with metrics_collect_lock:
            return [metric for family in self._families for metric in family.collect()]

    def declare(self, service: str, tool: str, objective: float) -> None:
        """Create a tool's series at zero, and set its objective."""
        with metrics_update_lock:
            self._set_objective(self._get_series(service, tool), objective)

    def on_start(self, start: CallStart, tool_exists: bool, is_sampled: bool) -> None:
        """Count a call as in flight. A name that may be invented gets no series yet."""
        series = self._series.get((start.service, start.tool))
        if series is None and tool_exists:
            with metrics_update_lock:
                series = self._get_series(start.service, start.tool)
        self._open[start.id] = series, tool_exists, is_sampled
        if series is not None:
            series.running.add(start.id)
            if _IS_MULTIPROCESS:
                series.write_in_flight()

    def on_event(self, start: CallStart, event: CallEvent) -> None:
        """Count a call as in flight again when it goes on to another attempt."""
        if event.kind == "failed_attempt" and (entry := self._open.get(start.id)):
            self.on_start(start, *entry[1:])

    def on_await_retry(self, record: CallRecord) -> None:
        """Stop counting a call as in flight while it waits for a possible retry."""
        if (entry := self._open.get(record.id)) and (series := entry[0]):
            series.running.discard(record.id)
            if _IS_MULTIPROCESS:
                series.write_in_flight()

    def on_end(self, record: CallRecord) -> None:
        """Take the call out of flight, and count it once."""
        series, tool_exists, is_sampled = self._open.get(record.id, _NOT_STARTED)
        if series is not None:
            series.running.discard(record.id)
            if _IS_MULTIPROCESS:
                series.write_in_flight()
        self._open.pop(record.id, None)
        with metrics_update_lock:
            # After an interrupt this method runs again, and must not count the call twice.
            if self._last_counted == record.id:
                return
            self._last_counted = record.id
            self.count(record, series, tool_exists, is_sampled)
        # Meter providers come from the SDK, so a host that has not loaded it has none.
        if "opentelemetry.sdk.metrics" in sys.modules:
            self._otel_histogram.record(record)

    def count(
        self,
        record: CallRecord,
        started_in: ToolMetrics | None = None,
        tool_exists: bool = True,
        is_sampled: bool = False,
    ) -> None:
        """Add a finished call to every metric. The caller holds `metrics_update_lock`."""
        outcome = record.outcome
        if outcome is _UNKNOWN_TOOL_OUTCOME or not (tool_exists or self._may_exist(record)):
            series = self._get_series(record.service, UNKNOWN_TOOL)
        else:
            series = started_in or self._get_series(record.service, record.tool)
        series.calls[outcome].inc()
        if record.duration_seconds is not None and outcome in TIMED:
            exemplar = {"trace_id": record.trace_id} if is_sampled and record.trace_id else None
            series.duration.observe(record.duration_seconds, exemplar)
        if record.output_chars is not None:
            series.output.observe(record.output_chars)
        if record.output_tokens:
            series.tokens.inc(record.output_tokens)
        if outcome in FAILURES:
            self._get_error_counter(series, record.error_type or OTHER).inc()
            if record.expected:
                series.expected.inc()
        if record.attempts > 1:
            series.retried["both" if record.retry_of else "automatic"].inc()
        elif record.retry_of:
            series.retried["model"].inc()
        if record.cache_hit is not None:
            series.cache[record.cache_hit].inc()
        if record.cost:
            series.cost.inc(record.cost)
        # A call that never reached the tool may not know what the tool declares.
        if record.objective != series.objective and (outcome in TIMED or series.objective is None):
            self._set_objective(series, record.objective)

    def count_dropped(self, service: str, sink: str, count: int) -> None:
        with metrics_update_lock:
            self.dropped.labels(service, sink).inc(count)

    def _may_exist(self, record: CallRecord) -> bool:
        """Say whether a call whose tool name may be invented gets series under that name.

        It does if the call ran. Of the names that never ran, only `MAX_UNPROVEN_TOOLS` get series.
        """
        labels = record.service, record.tool
        if record.outcome in TIMED:
            self._unproven.discard(labels)
        elif labels not in self._series:
            if len(self._unproven) >= MAX_UNPROVEN_TOOLS:
                return False
            self._unproven.add(labels)
        return True

    def _get_series(self, service: str, tool: str) -> ToolMetrics:
        """Return a tool's series, creating them if need be. Past `MAX_TOOLS`, use `_other`."""
        labels = (service, tool)
        if labels not in self._series and len(self._series) >= MAX_TOOLS:
            known_service = any(service == known for known, _ in self._series)
            labels = (service if known_service else OTHER, tool if tool == UNKNOWN_TOOL else OTHER)
        if labels not in self._series:
            self._series[labels] = ToolMetrics(self, labels)
        return self._series[labels]

    def _get_error_counter(self, series: ToolMetrics, error_type: str) -> Counter:
        """Return the counter of an error type. Past the tool's limit of types, use `_other`."""
        if error_type not in series.errors and len(series.errors) >= MAX_ERROR_TYPES_PER_TOOL:
            error_type = OTHER
        if error_type not in series.errors:
            series.errors[error_type] = self.errors.labels(*series.labels, error_type)
        return series.errors[error_type]

    def _set_objective(self, series: ToolMetrics, objective: float) -> None:
        series.objective = objective
        self.objective.labels(*series.labels).set(objective)


_instances: weakref.WeakSet[Metrics] = weakref.WeakSet()


def _reset_after_fork() -> None:
    """Stop counting the parent's running calls as in flight in a forked child."""
    for metrics in list(_instances):
        for id, (series, _, _) in metrics._open.items():
            if series is not None:
                series.running.discard(id)
        metrics._open.clear()


register_after_fork(_reset_after_fork)
