"""Records the relayed traffic in a thread of its own, so that no message waits for it."""

import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from tooltrace._capture import runtime
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded, warn_once
from tooltrace._rules.outcomes.verdict import CANCELLED
from tooltrace._services.proxy.connection import LOST_TRACK, ProxiedConnection, server_death_verdict
from tooltrace._services.proxy.framing import MAX_LINE_BYTES, Framer, Lines

# While this much waits to be read from one side, that side's further lines are dropped.
MAX_BACKLOG_BYTES = 2 * MAX_LINE_BYTES
# What an entry in the queue takes in memory, beyond its lines.
_ENTRY_BYTES = 300
# How long the backlog is recorded for, before the rest of its calls are only counted.
SECONDS_AT_EXIT, SECONDS_AFTER_SIGNAL = 60, 1
# The extra time allowed for that counting. It runs out only if the store hangs.
_COUNTING_SECONDS = 30
# Parsing a request is put off this long, so that relaying a quick reply need not wait for the GIL.
_QUICK_REPLY_SECONDS = 0.001


class _Stream:
    """The state of one direction. Each count has only one writing thread, so there is no lock."""

    def __init__(self, is_client: bool) -> None:
        self.is_client = is_client
        self.framer = Framer()
        self.queued_bytes = self.read_bytes = self.dropped_calls = 0
        self.is_dropping = False


class Recorder:
    """Queues copies of the traffic, and feeds them to a `ProxiedConnection` in the background."""

    def __init__(self, program: str) -> None:
        self._connection = ProxiedConnection(program)
        self._client, self._server = _Stream(is_client=True), _Stream(is_client=False)
        # The thread's next steps, and None to stop.
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        # When shutdown began, and how many seconds a queued line may wait from then on.
        self._shutdown_grace: tuple[int, float] | None = None
        self._thread = Thread(target=self._work, daemon=True)
        self._client_has_left = False
        self._reported_missed = 0

    def start(self) -> None:
        self._thread.start()

    def feed(self, is_from_client: bool, chunk: bytes) -> None:
        """Queue the lines that a chunk completes, or drop them if the backlog is full.

        The relay's threads call this. An empty chunk means that the stream has ended.
        """
        self._client_has_left |= is_from_client and not chunk
        stream = self._client if is_from_client else self._server
        for lines in stream.framer.feed(chunk):
            if stream.queued_bytes - stream.read_bytes < MAX_BACKLOG_BYTES:
                if stream.is_dropping and not is_from_client:
                    # Any open call's reply may have been dropped.
                    self._queue.put(partial(self._connection.close, LOST_TRACK))
                stream.is_dropping = False
                stream.queued_bytes += _queued_size(lines)
                self._queue.put(partial(self._read, stream, lines, perf_counter_ns()))
            else:
                stream.is_dropping = True
                stream.dropped_calls += lines.count_calls() if is_from_client else 0

    def prepare_for_kill(self) -> None:
        """Save what can be saved before the SIGKILL that often follows a signal.

        A signal handler may call this.
        """
        if self._shutdown_grace is None or self._shutdown_grace[1] > SECONDS_AFTER_SIGNAL:
            self._shutdown_grace = perf_counter_ns(), SECONDS_AFTER_SIGNAL
        self._queue.put(partial(self._connection.record_provisional_ends, CANCELLED))

    def finish(self, code: int, *, was_stopped: bool) -> None:
        """Record the backlog, and end the open calls according to the server's exit `code`.

        If the server was asked to stop, the calls are `cancelled`. Otherwise they are
        `process_died`.
        """
        was_asked = was_stopped or (self._client_has_left and code == 0)
        self._shutdown_grace = self._shutdown_grace or (perf_counter_ns(), SECONDS_AT_EXIT)
        self.feed(False, b"")
        if self._server.is_dropping:
            self._queue.put(partial(self._connection.close, LOST_TRACK))
        self._queue.put(
            partial(self._connection.close, CANCELLED if was_asked else server_death_verdict(code))
        )
        self._queue.put(None)
        self._thread.join(self._shutdown_grace[1] + _COUNTING_SECONDS)

    @guarded
    def _work(self) -> None:
        """Run the queued steps until `finish`, and then close the outputs."""
        runtime.current()  # The first call need not wait for the outputs to open.
        connection = self._connection
        while True:
            try:
                step = self._queue.get(timeout=1 if connection.tasks else None)
            except Empty:
                connection.tasks.expire()
                continue
            if step is None:
                break
            step()
            if self._queue.empty():
                self._report_missed()
        self._report_missed()
        runtime.close()

    def _read(self, stream: _Stream, lines: Lines, at_ns: int) -> None:
        """Parse and record queued lines. Once shutdown runs out of time, only count the calls."""
        connection = self._connection
        if stream.is_client and self._queue.empty():
            time.sleep(_QUICK_REPLY_SECONDS)
        stream.read_bytes += _queued_size(lines)
        if self._shutdown_grace is not None:
            since_ns, seconds = self._shutdown_grace
            connection.is_shedding = perf_counter_ns() - max(since_ns, at_ns) > seconds * 1e9
        if connection.is_shedding and not connection.awaits_replies:
            connection.missed += lines.count_calls() if stream.is_client else 0
            return
        take = connection.from_client if stream.is_client else connection.from_server
        for message in lines.messages():
            take(message, at_ns)
        if connection.tasks:
            connection.tasks.expire(at_ns)

    def _report_missed(self) -> None:
        """Add the calls that were seen but not recorded to the store's count of lost calls."""
        missed = self._connection.missed + self._client.dropped_calls
        if missed > self._reported_missed:
            warn_once(
                "proxy",
                "some calls were too large or came too fast to record, and are counted as lost",
            )
            runtime.current().count_missed(missed - self._reported_missed)
            self._reported_missed = missed


def _queued_size(lines: Lines) -> int:
    """Estimate the memory that these lines hold while they are queued."""
    return _ENTRY_BYTES + (0 if lines.is_cut else lines.size)
