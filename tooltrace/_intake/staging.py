"""Checks and masks the calls in files, and keeps them on disk until all have been read."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake import workers
from tooltrace._intake.files import parse_json, values_in
from tooltrace._intake.folders import Listed
from tooltrace._intake.reading import FileReader, NotUnderstoodError
from tooltrace._intake.sanitizer import Sanitizer

# Other processes help with this much, in files small enough for their calls to fit in memory.
_SHARED_FROM_BYTES = 32 * 2**20
_MAX_SHARED_FILE_BYTES = 64 * 2**20
_PART_BYTES = 2 * 2**20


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

    def add(self, part: "Contents") -> None:
        self.calls += part.calls
        self.ignored_spans += part.ignored_spans
        self.unwanted += part.unwanted
        self.unanswered |= part.unanswered
        self.is_understood |= part.is_understood
        self.first = min(filter(None, (self.first, part.first)), default=None)
        self.last = max(filter(None, (self.last, part.last)), default=None)


_InMemory = tuple[Contents, bytes, bytes]
_sanitizer_of = cache(Sanitizer)


def stage(
    files: Sequence[Listed], sanitizer: Sanitizer, service: str | None, staged: Staged
) -> Iterator[Contents]:
    """Stage each file in turn, wholly or not at all."""
    if workers.COUNT < 2 or sum(file.size for file in files) < _SHARED_FROM_BYTES:
        yield from (_stage_file(file, sanitizer, service, staged) for file in files)
        return
    try:
        with workers.pool() as pool:
            small = [file for file in files if _is_small(file)]
            done = workers.in_order(pool, partial(_stage_apart, sanitizer.folder, service), small)
            for file in files:
                if _is_small(file):
                    yield _put(next(done), staged)
                else:
                    in_parts = _stage_in_parts(pool, file, sanitizer.folder, service, staged)
                    yield in_parts or _stage_file(file, sanitizer, service, staged)
    except BrokenProcessPool:
        raise InputError("a process that reads files was killed") from None


def _is_small(file: Listed) -> bool:
    return not file.was_named and file.size <= _MAX_SHARED_FILE_BYTES


def _stage_file(
    file: Listed, sanitizer: Sanitizer, service: str | None, staged: Staged
) -> Contents:
    try:
        with _undone_on_failure(staged):
            reader = FileReader(file.name, values_in(file.name), sanitizer)
            return _read(reader, sanitizer, service, staged)
    except NotUnderstoodError as error:
        return Contents(fault=str(error) if file.was_named else None)
    except InputError as error:
        return Contents(fault=str(error))
    except MemoryError:
        return Contents(fault=f"there is too little memory for {file.name}")


def _stage_in_parts(
    pool: ProcessPoolExecutor, file: Listed, store: Path, service: str | None, staged: Staged
) -> Contents | None:
    """Share out a file whose lines stand alone. With None, it has to be read from end to end."""
    if file.name == "-" or file.size < _PART_BYTES:  # A pipe has no size, and is read only once.
        return None
    work, found = partial(_stage_lines, store, service), Contents()
    with suppress(InputError, OSError), _undone_on_failure(staged), Path(file.name).open("rb") as f:
        parts = iter(lambda: f.read(_PART_BYTES) + f.readline(_PART_BYTES), b"")
        for part in chain([work(next(parts))], workers.in_order(pool, work, parts)):
            found.add(_put(part, staged))
        return found
    return None


def _stage_apart(store: Path, service: str | None, file: Listed) -> _InMemory:
    records, spans = io.BytesIO(), io.BytesIO()
    contents = _stage_file(file, _sanitizer_of(store), service, Staged(records, spans))
    return contents, records.getvalue(), spans.getvalue()


def _stage_lines(store: Path, service: str | None, lines: bytes) -> _InMemory:
    records, spans, sanitizer = io.BytesIO(), io.BytesIO(), _sanitizer_of(store)
    values = (parse_json(line.decode("utf-8-sig")) for line in lines.splitlines() if line.strip())
    reader = FileReader("-", enumerate(values), sanitizer)
    with suppress(InputError, UnicodeError, MemoryError):
        contents = _read(reader, sanitizer, service, Staged(records, spans))
        if not reader.is_transcript:
            return contents, records.getvalue(), spans.getvalue()
    raise InputError("these lines do not stand alone")


def _put(done: _InMemory, staged: Staged) -> Contents:
    contents, records, spans = done
    staged.records.write(records)
    staged.spans.write(spans)
    return contents


@contextmanager
def _undone_on_failure(staged: Staged) -> Iterator[None]:
    sizes = [target.tell() for target in staged]
    try:
        yield
    except Exception:
        for target, size in zip(staged, sizes, strict=True):
            target.truncate(target.seek(size))
        raise


def _read(
    reader: FileReader, sanitizer: Sanitizer, service: str | None, staged: Staged
) -> Contents:
    found, service = Contents(), sanitizer.masked("service", service)
    for call in reader.calls():
        if not sanitizer.wanted([call]):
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
