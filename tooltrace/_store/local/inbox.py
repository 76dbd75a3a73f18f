"""Calls that `serve` has accepted, and that the next reader links and stores.

    inbox/new.v1.jsonl    one `Received` a line, already masked
    inbox/taken.v1.jsonl  what a reader is storing
    inbox/lock            held to append to the first, or to rename it

A call is stored once however often it arrives. So a reader that was killed leaves `taken`, and the
next one simply reads it again.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import filelock
import msgspec

from tooltrace._errors import InputError
from tooltrace._rules.received import Received
from tooltrace._store.local import lines

FOLDER = "inbox"
FORMAT = 1
# It bounds how much the next reader has to load.
MAX_BYTES = 128 * 2**20
_NEW, _TAKEN = (f"{name}.v{FORMAT}.jsonl" for name in ("new", "taken"))
_LOCK_SECONDS = 10
_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Received).decode


def append(folder: Path, calls: Sequence[Received]) -> int:
    """Put the calls on disk, and return how many bytes now wait."""
    place = folder / FOLDER
    place.mkdir(mode=0o700, exist_ok=True)
    with _lock(place), open(place / _NEW, "ab", opener=partial(os.open, mode=0o600)) as file:
        if file.tell() >= MAX_BYTES:
            raise InputError("calls arrive faster than the store takes them")
        if not file.tell():
            sync_names(folder, place)
        # The first line break parts them from whatever a failed write has left.
        file.write(b"\n" + _encode_lines(calls))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def take(folder: Path, size: int) -> Iterator[list[Received | None]]:
    """Yield what waits, in groups that the caller stores one by one. None is a damaged line."""
    place = folder / FOLDER
    yield from _taken(place, size)
    if (place / _NEW).exists():
        with _lock(place):
            (place / _NEW).replace(place / _TAKEN)
        yield from _taken(place, size)


def _taken(place: Path, size: int) -> Iterator[list[Received | None]]:
    if not (place / _TAKEN).exists():
        return
    with (place / _TAKEN).open("rb") as file:
        calls = (_parsed(line) for line in file if not line.isspace())
        while group := list(islice(calls, size)):
            yield group
    (place / _TAKEN).unlink()


def _parsed(line: bytes) -> Received | None:
    try:
        call = _decode(line)
        call.record = lines.checked(call.record)
    except lines.BAD_LINE:
        return None
    return call


def _lock(place: Path) -> AbstractContextManager[object]:
    return filelock.FileLock(place / "lock", mode=0o600).acquire(_LOCK_SECONDS, poll_interval=0.001)


def sync_names(*folders: Path) -> None:
    """Sync folders, since a new file is only on disk once its folder is."""
    for folder in folders:
        with suppress(PermissionError):  # Windows neither needs nor allows it.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
