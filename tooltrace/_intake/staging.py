"""Checks and masks the calls in files, and keeps them on disk until all have been read."""

import io
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.folders import Listed
from tooltrace._intake.reading import FileReader, NotUnderstoodError
from tooltrace._intake.screen import Screen

# Other processes help with this much, in files small enough for their calls to fit in memory.
_SHARED_FROM_BYTES = 32 * 2**20
_MAX_SHARED_FILE_BYTES = 64 * 2**20
_MAX_WORKERS = 3


class Staged(NamedTuple):
    """Lines of JSON: finished records, and calls that are still to be compared with others."""

    records: IO[bytes]
    spans: IO[bytes]


@dataclass
class Contents:
    """What was in one file."""

    calls: int = 0
    first: datetime | None = None
    last: datetime | None = None
    ignored_spans: int = 0
    # Calls of tools that have `record = false`.
    unwanted: int = 0
    # The ids of the calls that it has no result for yet.
    unanswered: set[str] = field(default_factory=set)
    is_understood: bool = False
    # Why none of it could be used.
    fault: str | None = None


def stage(
    files: Sequence[Listed], screen: Screen, service: str | None, staged: Staged
) -> Iterator[Contents]:
    """Stage each file in turn, wholly or not at all."""
    shared = [f for f in files if f.size <= _MAX_SHARED_FILE_BYTES and not f.was_named]
    workers = min(_MAX_WORKERS, os.cpu_count() or 1, len(shared))
    if workers < 2 or sum(file.size for file in shared) < _SHARED_FROM_BYTES:
        yield from (_stage_file(file, screen, service, staged) for file in files)
        return
    waiting, futures = deque(shared), deque[Future[tuple[Contents, bytes, bytes]]]()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for file in files:
            while waiting and len(futures) < 4 * workers:
                futures.append(pool.submit(_stage_apart, waiting.popleft(), screen.folder, service))
            if file.size > _MAX_SHARED_FILE_BYTES or file.was_named:
                yield _stage_file(file, screen, service, staged)
                continue
            try:
                contents, *parts = futures.popleft().result()
            except BrokenProcessPool:
                raise InputError("a process that reads files was killed") from None
            for target, part in zip(staged, parts, strict=True):
                target.write(part)
            yield contents


def _stage_apart(file: Listed, store: Path, service: str | None) -> tuple[Contents, bytes, bytes]:
    records, spans = io.BytesIO(), io.BytesIO()
    contents = _stage_file(file, _screen_of(store), service, Staged(records, spans))
    return contents, records.getvalue(), spans.getvalue()


_screen_of = cache(Screen)


def _stage_file(file: Listed, screen: Screen, service: str | None, staged: Staged) -> Contents:
    sizes = [target.tell() for target in staged]
    try:
        return _read(FileReader(file.name, screen), screen, service, staged)
    except NotUnderstoodError as error:
        fault = str(error) if file.was_named else None
    except InputError as error:
        fault = str(error)
    except MemoryError:
        fault = f"there is too little memory for {file.name}"
    for target, size in zip(staged, sizes, strict=True):
        target.truncate(target.seek(size))
    return Contents(fault=fault)


def _read(reader: FileReader, screen: Screen, service: str | None, staged: Staged) -> Contents:
    found, service = Contents(), screen.builder().masked("service", service)
    for call in reader.calls():
        if not screen.wanted([call]):
            found.unwanted += 1
            continue
        if service is not None:
            call.record = msgspec.structs.replace(call.record, service=service)
        at = call.record.started_at
        found.calls += 1
        found.first, found.last = min(found.first or at, at), max(found.last or at, at)
        target, held = (staged.records, call.record) if call.is_final else (staged.spans, call)
        target.write(msgspec.json.encode(held) + b"\n")
    found.ignored_spans, found.is_understood = reader.ignored_spans, reader.is_understood
    found.unanswered = reader.unanswered()
    return found
