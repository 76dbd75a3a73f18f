"""Reads what has been passed on, in a thread of its own, so that no message waits for it."""

from queue import SimpleQueue
from threading import Thread

from tooltrace._capture import runtime
from tooltrace._clock import perf_counter_ns
from tooltrace._guard import guarded, warn_once
from tooltrace._model.record import INTERRUPTED, Outcome
from tooltrace._rules.outcomes import Verdict
from tooltrace._rules.outcomes.verdict import CANCELLED
from tooltrace._services.proxy.connection import Connection, death
from tooltrace._services.proxy.framing import Framer

# Of at most 64 KiB each.
_MAX_WAITING_CHUNKS = 4096
_EXIT_SECONDS = 5
_LOST_TRACK = Verdict(Outcome.CANCELLED, INTERRUPTED, message="tooltrace lost track of this call.")


class Recorder:
    def __init__(self, program: str) -> None:
        self._connection = Connection(program)
        # Chunks as they came, or how to end the calls that are open, or None to stop.
        self._queue: SimpleQueue[tuple[bool, bytes, int] | Verdict | None] = SimpleQueue()
        self._thread = Thread(target=self._work, daemon=True)
        self._is_behind = self._client_has_left = False

    def start(self) -> None:
        self._thread.start()

    def hear(self, is_clients: bool, chunk: bytes) -> None:
        self._client_has_left |= is_clients and not chunk
        if self._queue.qsize() < _MAX_WAITING_CHUNKS:
            self._is_behind = False
            self._queue.put((is_clients, chunk, perf_counter_ns()))
        elif not self._is_behind:
            self._is_behind = True
            self._queue.put(_LOST_TRACK)

    def finish(self, code: int, *, was_signalled: bool) -> None:
        """A server that was asked to stop did not die: its caller stopped waiting."""
        was_asked = was_signalled or (self._client_has_left and code == 0)
        self.hear(False, b"")
        self._queue.put(CANCELLED if was_asked else death(code))
        self._queue.put(None)
        self._thread.join(_EXIT_SECONDS)

    @guarded
    def _work(self) -> None:
        runtime.current()  # The first call need not wait for the outputs to open.
        framers = {True: Framer(), False: Framer()}
        while (item := self._queue.get()) is not None:
            if isinstance(item, Verdict):
                self._connection.close(item)
                if item is _LOST_TRACK:
                    warn_once("proxy", "recording has fallen behind, so some calls are missed")
                    framers = {True: Framer(), False: Framer()}
                continue
            is_clients, chunk, at_ns = item
            take = self._connection.from_client if is_clients else self._connection.from_server
            for message in framers[is_clients].feed(chunk):
                take(message, at_ns)
        runtime.close()
