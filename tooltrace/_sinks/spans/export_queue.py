"""Queues the spans that tooltrace exports itself, over OTLP, to the collector that the user named.

The SDK's batch processor cannot be used: its flush ignores the timeout and reports success after a
failed export, it does not count what it drops, and a dead collector holds up exit for 30 s.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan

from tooltrace._clock import perf_counter
from tooltrace._guard import guarded, ignoring, reraise_interrupt, warn_once
from tooltrace._model import loss_counts
from tooltrace._sinks.forking import register_after_fork, register_at_worker_exit
from tooltrace._sinks.loss_counter import LossCounter
from tooltrace._sinks.spans.exporters import Collector, Exporter, ExportResult

EXIT_SECONDS = 1.5
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5
_LONGEST_RETRY_AFTER_SECONDS = 60
# New settings may have corrected a wrong address, so a queue that they replaced gives up in time.
_REPLACED_TIMEOUT_SECONDS = 300
BuildSpan = Callable[[], ReadableSpan]


class _QueuedTurn:
    """Marks a queued span as a model's turn, so that dropping it counts as no lost call."""

    def __init__(self, span: ReadableSpan) -> None:
        self._span = span

    def __call__(self) -> ReadableSpan:
        return self._span


class ExportQueue:
    """Batches spans for one background thread, which starts with the first span.

    While the collector is down, the thread repeats its batch, and later spans wait in the queue.
    Requests say how many spans were dropped, which `serve` counts as lost calls.

    Once the settings have replaced it, it still takes the spans of the calls that were running.
    """

    is_replaced = False

    def __init__(self, collector: Collector, count_dropped: Callable[[int], None]) -> None:
        self.collector = collector
        self._count_dropped = count_dropped
        self._capacity = _positive_setting("OTEL_BSP_MAX_QUEUE_SIZE", 8192)
        self._batch_size = _positive_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
        self._delay_seconds = _positive_setting("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self._exporter: Exporter | None = collector.exporter()
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        """Start with an empty queue and no thread, as a forked child must."""
        # An event in the queue is a flush, waiting for all the spans ahead of it.
        self._queue: deque[BuildSpan | threading.Event] = deque()
        self._wake = threading.Event()
        self._worker_claim = threading.Lock()
        self._closed = False
        self._batch: list[BuildSpan] = []
        # How long the last batch took to build and send. Before the first, this is a guess.
        self._batch_seconds = 0.25
        self._failing_since: float | None = None
        self._losses = LossCounter()
        # The last total of losses that the collector refused, which is not sent alone again.
        self._refused: loss_counts.LossCount | None = None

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

    def put_turn(self, span: ReadableSpan) -> bool:
        """Queue a turn's span, unless calls may need the room. Say whether it is queued."""
        if has_room := len(self._queue) < self._capacity // 2 and not self._closed:
            self.put(_QueuedTurn(span))
        return has_room

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Wait until every queued span is sent or dropped, and say whether that was in time."""
        if self._closed or not self._worker_claim.locked():
            return True
        reached = threading.Event()
        self._queue.append(reached)
        self._wake.set()
        self._ensure_worker()
        if reached.wait(timeout_millis / 1000):
            return True
        with ignoring(ValueError):  # In an outage, flushes would pile up and take the spans' room.
            self._queue.remove(reached)
        return False

    def wake(self) -> None:
        """Start sending what is queued, without waiting for it."""
        self._wake.set()

    def shutdown(self, already_waited: float = 0.0) -> None:
        """Send what `EXIT_SECONDS` allows, count the rest as dropped, and close the queue.

        The last of the time is reserved for telling the collector how many spans were dropped.
        """
        deadline = perf_counter() + EXIT_SECONDS - already_waited
        reserve = min(2 * self._batch_seconds + 0.1, EXIT_SECONDS / 2)
        if not self.force_flush(max(0.0, deadline - reserve - perf_counter()) * 1000):
            cause = "the collector had not taken them when the program ended"
            # The queue is kept in an outage: no count would arrive, and the collector may return.
            if self._failing_since is None:
                self._drop(_count_calls(self._drain()), cause)
            if not self.force_flush(max(0.0, deadline - perf_counter()) * 1000):
                self._drop(_count_calls([*self._drain(), *self._batch]), cause)
        self._closed = True
        self._wake.set()

    def _drain(self) -> Iterator[BuildSpan | threading.Event]:
        """Remove and yield the queue's items until it is empty."""
        with ignoring(IndexError):
            while True:
                yield self._queue.popleft()

    def _ensure_worker(self) -> None:
        """Start the export thread, unless it is running."""
        # A forked child makes its own exporter. That comes before the claim, which an interrupt
        # would otherwise leave held with no thread.
        if self._exporter is None:
            self._exporter = self.collector.exporter()
        if not self._worker_claim.acquire(blocking=False):
            return
        try:
            threading.Thread(target=self._work, name="tooltrace-otlp", daemon=True).start()
        except RuntimeError as fault:  # The process is exiting, or has run out of threads.
            # An interrupt comes while `start` waits for the new thread, which then has the claim.
            reraise_interrupt(fault)
            self._worker_claim.release()
        register_at_worker_exit(self.shutdown)

    def _work(self) -> None:
        """Export batches until the queue is closed, or has been replaced and is empty."""
        # Keeps the host's HTTP instrumentation from tracing the export itself.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self._closed:
            self._wake.wait(self._delay_seconds)
            self._wake.clear()
            for item in self._drain():
                if isinstance(item, threading.Event):
                    self._export_and_report()
                    item.set()
                    continue
                self._batch.append(item)
                if len(self._batch) >= self._batch_size:
                    self._export()
            self._export_and_report()
            if self.is_replaced:
                self._worker_claim.release()
                if not (self._queue and self._worker_claim.acquire(blocking=False)):
                    return

    def _export_and_report(self) -> None:
        """Send the batch, and then any count of dropped spans that no batch has carried."""
        self._export()
        if not self._closed and (count := self._losses.report()) and count != self._refused:
            reply = self._send([])
            if reply.failure and not reply.is_temporary:
                self._refused = count

    def _export(self) -> None:
        """Send the batch, retry while the failure is temporary, and count what was not taken."""
        if not self._batch:
            return
        began = perf_counter()
        spans = list(filter(None, map(_build_span, self._batch)))
        reply = self._send(spans)
        self._batch_seconds = perf_counter() - began
        pause = _FIRST_PAUSE_SECONDS
        while reply.is_temporary and self._should_retry():
            warn_once("outage", f"spans are kept until the collector takes them: {reply.failure}")
            asked = min(reply.retry_after_seconds, _LONGEST_RETRY_AFTER_SECONDS)
            # A flush cuts the pause short, and makes the next ones short again.
            is_woken = self._wake.wait(max(pause, asked))
            self._wake.clear()
            pause = _FIRST_PAUSE_SECONDS if is_woken else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if not self._closed:
                reply = self._send(spans)
        if not self._closed:  # Closing has counted the batch.
            taken = 0 if reply.failure else len(spans) - min(max(reply.rejected, 0), len(spans))
            lost = min(len(self._batch) - taken, _count_calls(self._batch))
            self._drop(lost, reply.failure or "the collector rejected them")
        self._batch.clear()

    def _send(self, spans: list[ReadableSpan]) -> ExportResult:
        """Make one request, with the count of dropped spans in a header."""
        assert self._exporter is not None
        count = self._losses.report()
        reply = self._exporter.send(spans, {loss_counts.HEADER: str(count)} if count else {})
        if count and not reply.failure:
            self._losses.confirmed = count.total
        if not reply.is_temporary:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = perf_counter()
        return reply

    def _should_retry(self) -> bool:
        """Say whether to keep retrying a batch. A closed or long replaced queue gives up."""
        failing_seconds = perf_counter() - (self._failing_since or 0)
        is_abandoned = self.is_replaced and failing_seconds > _REPLACED_TIMEOUT_SECONDS
        return not (self._closed or is_abandoned)

    def _drop(self, count: int, cause: str) -> None:
        """Count `count` spans as lost, and warn once with the cause."""
        if count:
            self._losses.total += count
            self._count_dropped(count)
            warn_once("spans", f"spans are being dropped: {cause}")


def _count_calls(items: Iterable[object]) -> int:
    """Count the queued items that are calls, and not flushes or turns."""
    return sum(callable(item) and not isinstance(item, _QueuedTurn) for item in items)


@guarded
def _build_span(build: BuildSpan) -> ReadableSpan:
    return build()


def _positive_setting(variable: str, default: int) -> int:
    """Read a positive whole number from a variable. A bad value warns and gives `default`."""
    text = os.environ.get(variable, "").strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warn_once(variable, f"{variable} must be a positive whole number, not {text!r}")
    return default


_queues: weakref.WeakSet[ExportQueue] = weakref.WeakSet()


def _reset_after_fork() -> None:
    for queue in list(_queues):
        queue._reset()
        queue._exporter = None  # Its connection is the parent's.


register_after_fork(_reset_after_fork)
