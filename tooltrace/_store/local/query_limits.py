"""Stops a session's SQL at a deadline, even in mid-statement, or when it gives too many rows."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError

_REPEAT_SECONDS = 0.05


class QueryLimits:
    """Limits the time and the rows of one session's queries. `serve` uses it for readers by URL."""

    def __init__(self) -> None:
        self._cursors: set[DuckDBPyConnection] = set()
        self._changing = threading.Lock()
        self._is_overdue = False
        self._max_rows: int | None = None

    @contextmanager
    def enforce(self, deadline: float, max_rows: int) -> Iterator[None]:
        """Apply the limits inside the block. `deadline` is a time of `time.monotonic`.

        SQL that runs past the deadline raises TimeoutError, and too many rows raise InputError.
        """
        self._max_rows, finished = max_rows, threading.Event()
        timer = threading.Thread(target=self._interrupt_from, args=(deadline, finished))
        timer.start()
        try:
            yield
        except InputError:
            if self._is_overdue:
                raise TimeoutError from None
            raise
        finally:
            finished.set()
            timer.join()
            self._is_overdue, self._max_rows = False, None

    @contextmanager
    def track_cursor(self, cursor: DuckDBPyConnection) -> Iterator[None]:
        """Put the cursor under the deadline, if there is one, while it runs a statement."""
        if self._is_overdue:
            raise InputError("the time is up")
        with self._changing:
            self._cursors.add(cursor)
        try:
            yield
        finally:
            with self._changing:
                self._cursors.remove(cursor)

    def check_rows(self, count: int) -> None:
        """Refuse a statement that has given this many rows, if that is past the limit."""
        if self._max_rows is not None and count > self._max_rows:
            raise InputError(f"this takes over {self._max_rows:,} rows: narrow the filters")

    def _interrupt_from(self, deadline: float, finished: threading.Event) -> None:
        """Interrupt every tracked cursor from the deadline on, until `finished` is set."""
        # DuckDB forgets an interrupt that comes just before a statement, so it is repeated.
        while not finished.wait(max(deadline - time.monotonic(), _REPEAT_SECONDS)):
            self._is_overdue = True
            with self._changing:
                for cursor in self._cursors:
                    cursor.interrupt()
