"""Checks and masks the calls in files, and keeps them on disk until all have been read."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple, cast

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake import workers
from tooltrace._intake.files import parse_json, values_in
from tooltrace._intake.folders import Listed
from tooltrace._intake.formats.transcripts.runs import NumberedList
from tooltrace._intake.formats.transcripts.transcript import Found, Unpaired
from tooltrace._intake.reading import Damage, FileReader, NotUnderstoodError
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.catalogue import CatalogueEntry, TurnRecord
from tooltrace._model.record import CallRecord
from tooltrace._rules.received import Received
from tooltrace._rules.transcribed import is_random

# Other processes help with this much, in files small enough for their calls to fit in memory.
_SHARED_FROM_BYTES = 32 * 2**20
_MAX_SHARED_FILE_BYTES = 64 * 2**20
_PART_BYTES = 2 * 2**20


class Staged(NamedTuple):
    """A file of JSON lines for each way in which calls are stored."""

    # Finished records.
    records: IO[bytes]
    # Calls that are still to be compared with others.
    spans: IO[bytes]
    transcribed: IO[bytes]
    # Message lists that are still to be told apart from others.
    lists: IO[bytes]
    # Turns, toolsets and definitions.
    catalogue: IO[bytes]


@dataclass
class Contents:
    """What was in one file."""

    calls: int = 0
    first: datetime | None = None
    last: datetime | None = None
    ignored_spans: int = 0
    # Calls of tools that have `record = false`.
    unwanted: int = 0
    damage: list[Damage] = field(default_factory=list)
    unpaired: Unpaired | None = None
    # It has to be read together with any other file that has one of these.
    links: set[str] = field(default_factory=set)
    is_understood: bool = False
    # Why none of it could be used.
    fault: str | None = None

    def add(self, part: "Contents") -> None:
        self.calls += part.calls
        self.ignored_spans += part.ignored_spans
        self.unwanted += part.unwanted
        self.damage += part.damage
        self.is_understood |= part.is_understood
        self.first = min(filter(None, (self.first, part.first)), default=None)
        self.last = max(filter(None, (self.last, part.last)), default=None)

    def gave_only_trouble(self) -> bool:
        """Say whether there are damaged lines or results without calls, and no whole call."""
        return not self.calls and bool(self.damage or (self.unpaired and self.unpaired.results))


_InMemory = tuple[Contents, list[bytes]]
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
    parts = [io.BytesIO() for _ in Staged._fields]
    contents = _stage_file(file, _sanitizer_of(store), service, Staged(*parts))
    return contents, [part.getvalue() for part in parts]


def _stage_lines(store: Path, service: str | None, lines: bytes) -> _InMemory:
    parts, sanitizer = [io.BytesIO() for _ in Staged._fields], _sanitizer_of(store)
    values = (parse_json(line.decode("utf-8-sig")) for line in lines.splitlines() if line.strip())
    reader = FileReader("-", enumerate(values), sanitizer)
    with suppress(InputError, UnicodeError, MemoryError):
        contents = _read(reader, sanitizer, service, Staged(*parts))
        if not reader.is_transcript:
            return contents, [part.getvalue() for part in parts]
    raise InputError("these lines do not stand alone")


def _put(done: _InMemory, staged: Staged) -> Contents:
    contents, parts = done
    for target, part in zip(staged, parts, strict=True):
        target.write(part)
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
    contents = stage_found(reader.calls(), sanitizer, service, staged)
    contents.ignored_spans, contents.is_understood = reader.ignored_spans, reader.is_understood
    contents.damage = [damage] if (damage := reader.damage()) else []
    if unpaired := reader.unpaired():
        ids = [call.request.id for call in unpaired.calls] + [r.answer.id for r in unpaired.results]
        contents.links.update(id for id in ids if id and is_random(id))
        contents.unpaired = unpaired
    return contents


def stage_found(
    calls: Iterable[Received | Found], sanitizer: Sanitizer, service: str | None, staged: Staged
) -> Contents:
    """Stage the calls that are wanted, under `service` if that is given."""
    contents, service = Contents(), sanitizer.masked("service", service)

    def kept(record: CallRecord) -> CallRecord | None:
        if not sanitizer.tool(record.tool).rules.record:
            contents.unwanted += 1
            return None
        at = record.started_at
        contents.calls += 1
        contents.first, contents.last = min(contents.first or at, at), max(contents.last or at, at)
        return record if service is None else msgspec.structs.replace(record, service=service)

    for call in calls:
        target, line = staged.transcribed, cast(object, call)
        if isinstance(call, CatalogueEntry):
            if service is not None and isinstance(call, TurnRecord):
                line = msgspec.structs.replace(call, service=service)
            target = staged.catalogue
        elif isinstance(call, NumberedList):
            call.records = list(filter(None, map(kept, call.records)))
            contents.links.update(islice(call.results, 1))
            target = staged.lists
        elif record := kept(call.record):
            call.record = record
            if isinstance(call, Received):
                target, line = (staged.records, record) if call.is_final else (staged.spans, call)
        else:
            continue
        target.write(msgspec.json.encode(line) + b"\n")
    return contents
