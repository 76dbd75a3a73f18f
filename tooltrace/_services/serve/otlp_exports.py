"""Decodes an OTLP export, masks its tool calls and appends them to the store's inbox.

The inbox is synced before the reply and loaded later, so a busy database holds up no sender.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tooltrace._errors import InputError
from tooltrace._intake import workers
from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._store.local import failures, inbox

# Decoding takes several times an export's size in memory, so larger ones go one at a time.
_MAX_SHARED_BYTES = 2 * 2**20
Decode = Callable[[bytes], Iterable[Span]]


class UnavailableError(Exception):
    """The server cannot handle a request now, but the same request may succeed later."""


class AcceptedExport(NamedTuple):
    """An export's number of calls, the reason for each rejected span, and the inbox's size."""

    calls: int
    rejections: list[str]
    inbox_bytes: int


class ExportProcessor:
    """Stores exports in the calling thread or, if several arrive at once, in worker processes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reading = threading.Lock()
        self._decoding = threading.Lock()
        self._workers = workers.pool()

    def accept(self, read: Callable[[], bytes], decode: Decode) -> AcceptedExport:
        """Read, decode and store one export.

        Bad input raises InputError, and a fault of the server's raises UnavailableError.
        """
        with self._reading:
            work = partial(_store_export, self._folder, decode, data := read())
            if len(data) > _MAX_SHARED_BYTES:
                return work()
        if self._decoding.acquire(blocking=workers.COUNT < 2):
            try:
                return work()
            finally:
                self._decoding.release()
        try:
            return self._workers.submit(work).result()
        except BrokenProcessPool:
            self._workers = workers.pool()
            raise UnavailableError("a process that reads exports was killed") from None

    def close(self) -> None:
        self._workers.shutdown()


def _store_export(folder: Path, decode: Decode, data: bytes) -> AcceptedExport:
    """Append an export's calls and offered tools to the inbox. This may run in a worker process."""
    try:
        sanitizer = Sanitizer(folder)
    except InputError as error:
        raise UnavailableError(str(error)) from None
    try:
        calls, _, rejections, offered = convert_spans(decode(data), sanitizer)
    except MemoryError:
        raise InputError("there is too little memory for this export") from None
    except InputError as error:
        raise InputError(str(error)) from None  # Its subclasses do not survive pickling.
    wanted = sanitizer.without_excluded(calls)
    try:
        with failures.as_input_errors(folder):
            waiting = inbox.append(folder, wanted) if wanted else 0
            waiting += inbox.append(folder, offered, inbox.CATALOGUE) if offered else 0
            return AcceptedExport(len(calls), rejections, waiting)
    except InputError as error:
        raise UnavailableError(str(error)) from None
