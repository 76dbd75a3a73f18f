"""Calls that `serve` has accepted, and that the next reader links and stores.

    inbox/new.v1.jsonl    one `ReceivedCall` a line, already masked
    inbox/taken.v1.jsonl  what a reader is storing
    inbox/catalogue-*     the same two for what models were offered, as the journal's lines
    inbox/lock            held to append to a new file, or to rename it

A call is stored once however often it arrives. So a reader that was killed leaves `taken`, and the
next one simply reads it again.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec

from tooltrace._errors import InputError
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._rules.received import ReceivedCall
from tooltrace._store.local import lines

FOLDER = "inbox"
FORMAT = 1
# This bounds how much the next reader has to load.
MAX_BYTES = 128 * 2**20
_NEW, _TAKEN = (f"{name}.v{FORMAT}.jsonl" for name in ("new", "taken"))
CATALOGUE = "catalogue-"
_LOCK_SECONDS = 10
_Item = TypeVar("_Item")
_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(ReceivedCall).decode


def append(folder: Path, items: Sequence[ReceivedCall | CatalogueEntry], prefix: str = "") -> int:
    """Append calls to the inbox, sync them to disk, and return how many bytes now wait.

    With the prefix `CATALOGUE`, the items are catalogue entries.
    """
    place, name = folder / FOLDER, f"{prefix}{_NEW}"
    place.mkdir(mode=0o700, exist_ok=True)
    with _lock(place), open(place / name, "ab", opener=partial(os.open, mode=0o600)) as file:
        if file.tell() >= MAX_BYTES:
            raise InputError("calls arrive faster than the store takes them")
        if not file.tell():
            fsync_folders(folder, place)
        # The first line break separates these lines from whatever a failed write has left.
        file.write(b"\n" + _encode_lines(items))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def take(folder: Path, size: int) -> Iterator[list[ReceivedCall | None]]:
    """Yield the waiting calls in groups of `size`, with None for each damaged line.

    Store each group before asking for the next, since the file is deleted after the last.
    """
    return _take(folder / FOLDER, "", _parse_call, size)


def take_catalogue(folder: Path, size: int) -> Iterator[list[CatalogueEntry]]:
    """Yield the turns, toolsets and definitions that wait, as `take` does the calls."""
    for group in _take(folder / FOLDER, CATALOGUE, _parse_entry, size):
        yield list(filter(None, group))


def _take(
    place: Path, prefix: str, parse: Callable[[bytes], _Item], size: int
) -> Iterator[list[_Item]]:
    """Yield what a killed reader left in `taken`. Then rename `new` to `taken`, and yield that."""
    new, taken = place / f"{prefix}{_NEW}", place / f"{prefix}{_TAKEN}"
    yield from _read_and_delete(taken, parse, size)
    if new.exists():
        with _lock(place):
            new.replace(taken)
        yield from _read_and_delete(taken, parse, size)


def _read_and_delete(
    path: Path, parse: Callable[[bytes], _Item], size: int
) -> Iterator[list[_Item]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        items = (parse(line) for line in file if not line.isspace())
        while group := list(islice(items, size)):
            yield group
    path.unlink()


def _parse_entry(line: bytes) -> CatalogueEntry | None:
    with suppress(*lines.BAD_LINE):
        return entry if isinstance(entry := lines.parse(line), CatalogueEntry) else None
    return None


def _parse_call(line: bytes) -> ReceivedCall | None:
    try:
        call = _decode(line)
        call.record = lines.check_call(call.record)
    except lines.BAD_LINE:
        return None
    return call


def _lock(place: Path) -> AbstractContextManager[object]:
    return filelock.FileLock(place / "lock", mode=0o600).acquire(_LOCK_SECONDS, poll_interval=0.001)


def fsync_folders(*folders: Path) -> None:
    """Sync folders, since a new file is only on disk once its folder is."""
    for folder in folders:
        with suppress(PermissionError):  # Windows neither needs nor allows it.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
