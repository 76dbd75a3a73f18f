"""The queue of spans that we export ourselves, over OTLP, to the collector that the user named.

The SDK's batch processor cannot be used: its flush ignores the timeout and reports success after a
failed export, it does not count what it drops, and a dead collector holds up exit for 30 s.
"""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from tooltrace._guard import guarded, reraise_interrupt, warn_once
from tooltrace._sinks.forking import in_forked_child
from tooltrace._sinks.spans.exporters import Collector

EXIT_SECONDS = 1.5
BuildSpan = Callable[[], ReadableSpan]


class ExportQueue:
    """Batches spans for one background thread, which starts with the first span.

    Once the settings have replaced it, it still takes the spans of the calls that were running.
    """

    is_replaced = False

    def __init__(self, collector: Collector, count_dropped: Callable[[int], None]) -> None:
        self.collector = collector
        self._count_dropped = count_dropped
        self._capacity = _positive_setting("OTEL_BSP_MAX_QUEUE_SIZE", 8192)
        self._batch_size = _positive_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
        self._delay_seconds = _positive_setting("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self._exporter: SpanExporter | None = collector.exporter(self._rejected)
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        # An event in the queue is a flush, waiting for all the spans ahead of it.
        self._queue: deque[BuildSpan | threading.Event] = deque()
        self._wake = threading.Event()
        self._worker_claim = threading.Lock()
        self._closed = False

    def put(self, build: BuildSpan) -> None:
        """Queue a span, as the function that the export thread will call to make it."""
        waiting = len(self._queue)
        if waiting >= self._capacity or self._closed:
            self._drop(1, "spans arrive faster than the collector takes them")
            return
        self._queue.append(build)
        if waiting == self._batch_size:
            self._wake.set()
        if not self._worker_claim.locked():
            self._ensure_worker()

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Say whether every span so far has been sent or given up on, in time."""
        if self._closed or not self._worker_claim.locked():
            return True
        reached = threading.Event()
        self._queue.append(reached)
        self._wake.set()
        self._ensure_worker()
        return reached.wait(timeout_millis / 1000)

    def shutdown(self, already_waited: float = 0.0) -> None:
        self.force_flush(max(0.0, EXIT_SECONDS - already_waited) * 1000)
        self._closed = True
        self._wake.set()

    def _ensure_worker(self) -> None:
        if not self._worker_claim.acquire(blocking=False):
            return
        if self._exporter is None:
            self._exporter = self.collector.exporter(self._rejected)
        try:
            threading.Thread(target=self._work, name="tooltrace-otlp", daemon=True).start()
        except RuntimeError as fault:  # The process is exiting, or has run out of threads.
            reraise_interrupt(fault)
            self._worker_claim.release()
        workers = sys.modules.get("multiprocessing.util")
        if workers and workers.process.parent_process() is not None:
            # Its children leave through os._exit, which skips atexit.
            workers.Finalize(None, self.shutdown, exitpriority=0)

    def _work(self) -> None:
        # Keeps the host's HTTP instrumentation from tracing the export itself.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self._closed:
            self._wake.wait(self._delay_seconds)
            self._wake.clear()
            batch: list[BuildSpan] = []
            while self._queue:
                item = self._queue.popleft()
                if isinstance(item, threading.Event):
                    self._export(batch)
                    item.set()
                    continue
                batch.append(item)
                if len(batch) >= self._batch_size:
                    self._export(batch)
            self._export(batch)
            if self.is_replaced:
                self._worker_claim.release()
                if not (self._queue and self._worker_claim.acquire(blocking=False)):
                    return

    def _export(self, batch: list[BuildSpan]) -> None:
        if not batch or self._exporter is None:
            return
        spans = list(filter(None, map(_built, batch)))
        try:
            delivered = self._exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception as fault:
            reraise_interrupt(fault)
            delivered = False
        if not delivered:
            self._drop(len(batch), "the collector did not take them")
        batch.clear()

    def _rejected(self, count: int) -> None:
        if count > 0:
            self._drop(count, "the collector rejected them")

    def _drop(self, count: int, cause: str) -> None:
        self._count_dropped(count)
        warn_once("spans", f"spans are being dropped: {cause}")


@guarded
def _built(build: BuildSpan) -> ReadableSpan:
    return build()


def _positive_setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warn_once(variable, f"{variable} must be a positive whole number, not {text!r}")
    return default


_queues: weakref.WeakSet[ExportQueue] = weakref.WeakSet()


def _leave_spans_to_parent() -> None:
    for queue in list(_queues):
        queue._reset()
        queue._exporter = None  # Its connection is the parent's.


in_forked_child(_leave_spans_to_parent)
