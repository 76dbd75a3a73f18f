"""Keeps how far readers have loaded each segment, where a writer can see it without DuckDB.

The journal's cap needs that to count only the calls that it really loses. A reader locks the file
while it loads and the cap while it deletes, so no call is both loaded and counted as lost. Only
a journal at twice its cap is cut without the lock, and the count may then be too high.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tooltrace._clock import perf_counter
from tooltrace._guard import ignoring
from tooltrace._model import journal_format

FILE = "loaded.json"


class LoadedOffsets:
    """Reads and writes `loaded.json`, which maps each segment's name to its loaded bytes."""

    def __init__(self, descriptor: int, *, is_locked: bool) -> None:
        self.is_locked = is_locked
        self.by_segment: dict[str, int] = {}
        self._descriptor = descriptor
        os.lseek(descriptor, 0, os.SEEK_SET)
        with ignoring(msgspec.DecodeError, UnicodeDecodeError):  # It is new, or torn by a kill.
            text = os.read(descriptor, os.fstat(descriptor).st_size)
            self.by_segment = msgspec.json.decode(text, type=dict[str, int])

    def save(self, by_segment: dict[str, int]) -> None:
        """Replace the file's offsets with these. A failure to write is ignored."""
        if by_segment != self.by_segment:
            with ignoring(OSError):  # The database has the offsets that matter.
                os.lseek(self._descriptor, 0, os.SEEK_SET)
                length = os.write(self._descriptor, msgspec.json.encode(by_segment))
                os.ftruncate(self._descriptor, length)


@contextmanager
def open_and_lock(folder: Path, *, wait_seconds: float = 0) -> Iterator[LoadedOffsets]:
    """Open `loaded.json`, and try for `wait_seconds` to lock it. `is_locked` gives the result."""
    descriptor = os.open(folder / FILE, os.O_RDWR | os.O_CREAT, 0o600)
    deadline, is_locked = perf_counter() + wait_seconds, False
    try:
        while not (is_locked := journal_format.try_lock(descriptor, shared=False)):
            if perf_counter() >= deadline:
                break
            time.sleep(0.01)
        yield LoadedOffsets(descriptor, is_locked=is_locked)
    finally:
        if is_locked:
            journal_format.unlock(descriptor)  # Closing would leave it locked by a forked child.
        os.close(descriptor)
