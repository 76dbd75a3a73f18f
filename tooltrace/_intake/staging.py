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
from tooltrace._intake.file_reader import Damage, FileReader, NotUnderstoodError
from tooltrace._intake.folders import InputFile
from tooltrace._intake.formats.transcripts.runs import NumberedList
from tooltrace._intake.formats.transcripts.transcript import TranscriptItem, UnpairedParts
from tooltrace._intake.json_files import parse_json, read_json_values
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.catalogue import CatalogueEntry, TurnRecord
from tooltrace._model.record import CallRecord
from tooltrace._rules.received import ReceivedCall
from tooltrace._rules.transcribed import is_random_call_id

# Worker processes are used once the files add up to the first size. A folder's file of up to the
# second size goes to one worker whole. Any other file is shared in parts of the third size.
_SHARED_FROM_BYTES = 32 * 2**20
_MAX_SHARED_FILE_BYTES = 64 * 2**20
_PART_BYTES = 2 * 2**20


class StagingFiles(NamedTuple):
    """A file of JSON lines for each way in which calls are stored."""

    # Finished records.
    records: IO[bytes]
    # Calls that are still to be compared with others.
    spans: IO[bytes]
    transcript_calls: IO[bytes]
    # Message lists that are still to be told apart from others.
    lists: IO[bytes]
    # Turns, toolsets and definitions.
    catalogue: IO[bytes]


@dataclass
class FileSummary:
    """Counts what was in one file, and says what was wrong with it."""

    calls: int = 0
    first: datetime | None = None
    last: datetime | None = None
    ignored_spans: int = 0
    # Calls of tools that have `record = false`.
    excluded: int = 0
    damage: list[Damage] = field(default_factory=list)
    unpaired: UnpairedParts | None = None
    # Ids that the file may share with others. Files that share one must be read together.
    links: set[str] = field(default_factory=set)
    is_understood: bool = False
    # Why none of the file could be used.
    fault: str | None = None

    def add(self, part: "FileSummary") -> None:
        self.calls += part.calls
        self.ignored_spans += part.ignored_spans
        self.excluded += part.excluded
        self.damage += part.damage
        self.is_understood |= part.is_understood
        self.first = min(filter(None, (self.first, part.first)), default=None)
        self.last = max(filter(None, (self.last, part.last)), default=None)

    def has_only_errors(self) -> bool:
        """Say whether there are damaged lines or results without calls, and no whole call."""
        return not self.calls and bool(self.damage or (self.unpaired and self.unpaired.results))


_InMemory = tuple[FileSummary, list[bytes]]
_sanitizer_of = cache(Sanitizer)


def stage_files(
    files: Sequence[InputFile], sanitizer: Sanitizer, service: str | None, staged: StagingFiles
) -> Iterator[FileSummary]:
    """Stage each file wholly or not at all, and yield its summary. Large imports use workers."""
    if workers.COUNT < 2 or sum(file.size for file in files) < _SHARED_FROM_BYTES:
        yield from (_stage_file(file, sanitizer, service, staged) for file in files)
        return
    try:
        with workers.pool() as pool:
            small = [file for file in files if _is_small(file)]
            done = workers.map_in_order(
                pool, partial(_stage_file_in_memory, sanitizer.folder, service), small
            )
            for file in files:
                if _is_small(file):
                    yield _append_staged(next(done), staged)
                else:
                    in_parts = _stage_in_parts(pool, file, sanitizer.folder, service, staged)
                    yield in_parts or _stage_file(file, sanitizer, service, staged)
    except BrokenProcessPool:
        raise InputError("a process that reads files was killed") from None


def _is_small(file: InputFile) -> bool:
    """Say whether a worker can stage the whole file in memory."""
    return not file.was_named and file.size <= _MAX_SHARED_FILE_BYTES


def _stage_file(
    file: InputFile, sanitizer: Sanitizer, service: str | None, staged: StagingFiles
) -> FileSummary:
    """Stage one file in this process. A bad file stages nothing, and its summary has the fault."""
    try:
        with _rollback_on_failure(staged):
            reader = FileReader(file.name, read_json_values(file.name), sanitizer)
            return _stage_from_reader(reader, sanitizer, service, staged)
    except NotUnderstoodError as error:
        return FileSummary(fault=str(error) if file.was_named else None)
    except InputError as error:
        return FileSummary(fault=str(error))
    except MemoryError:
        return FileSummary(fault=f"there is too little memory for {file.name}")


def _stage_in_parts(
    pool: ProcessPoolExecutor,
    file: InputFile,
    store: Path,
    service: str | None,
    staged: StagingFiles,
) -> FileSummary | None:
    """Stage a large file of independent lines by sharing its parts among the workers.

    Return None, with nothing staged, if the file has to be read from start to end instead.
    """
    if file.name == "-" or file.size < _PART_BYTES:  # A pipe has no size, and is read only once.
        return None
    work, found = partial(_stage_lines, store, service), FileSummary()
    with (
        suppress(InputError, OSError),
        _rollback_on_failure(staged),
        Path(file.name).open("rb") as f,
    ):
        parts = iter(lambda: f.read(_PART_BYTES) + f.readline(_PART_BYTES), b"")
        for part in chain([work(next(parts))], workers.map_in_order(pool, work, parts)):
            found.add(_append_staged(part, staged))
        return found
    return None


def _stage_file_in_memory(store: Path, service: str | None, file: InputFile) -> _InMemory:
    """Stage one file in a worker, and return its summary and the staged bytes."""
    parts = [io.BytesIO() for _ in StagingFiles._fields]
    summary = _stage_file(file, _sanitizer_of(store), service, StagingFiles(*parts))
    return summary, [part.getvalue() for part in parts]


def _stage_lines(store: Path, service: str | None, lines: bytes) -> _InMemory:
    """Stage part of a file in memory. Raise InputError unless its lines are valid on their own."""
    parts, sanitizer = [io.BytesIO() for _ in StagingFiles._fields], _sanitizer_of(store)
    values = (parse_json(line.decode("utf-8-sig")) for line in lines.splitlines() if line.strip())
    reader = FileReader("-", enumerate(values), sanitizer)
    with suppress(InputError, UnicodeError, MemoryError):
        summary = _stage_from_reader(reader, sanitizer, service, StagingFiles(*parts))
        if not reader.is_transcript:
            return summary, [part.getvalue() for part in parts]
    raise InputError("these lines do not stand alone")


def _append_staged(done: _InMemory, staged: StagingFiles) -> FileSummary:
    """Append what a worker staged in memory to the staging files, and return its summary."""
    summary, parts = done
    for target, part in zip(staged, parts, strict=True):
        target.write(part)
    return summary


@contextmanager
def _rollback_on_failure(staged: StagingFiles) -> Iterator[None]:
    """Cut the staging files back to their present sizes if the block fails."""
    sizes = [target.tell() for target in staged]
    try:
        yield
    except Exception:
        for target, size in zip(staged, sizes, strict=True):
            target.truncate(target.seek(size))
        raise


def _stage_from_reader(
    reader: FileReader, sanitizer: Sanitizer, service: str | None, staged: StagingFiles
) -> FileSummary:
    """Stage a reader's calls, and return their summary with its damage and unpaired parts."""
    summary = stage_items(reader.calls(), sanitizer, service, staged)
    summary.ignored_spans, summary.is_understood = reader.ignored_spans, reader.is_understood
    summary.damage = [damage] if (damage := reader.damage()) else []
    if unpaired := reader.unpaired_parts():
        ids = [call.request.id for call in unpaired.calls] + [r.answer.id for r in unpaired.results]
        summary.links.update(id for id in ids if id and is_random_call_id(id))
        summary.unpaired = unpaired
    return summary


def stage_items(
    calls: Iterable[ReceivedCall | TranscriptItem],
    sanitizer: Sanitizer,
    service: str | None,
    staged: StagingFiles,
) -> FileSummary:
    """Write each call or entry to its staging file, under `service` if that is given.

    Calls of tools that have `record = false` are counted and left out.
    """
    summary, service = FileSummary(), sanitizer.mask_field("service", service)

    def count_and_filter(record: CallRecord) -> CallRecord | None:
        if not sanitizer.tool(record.tool).rules.record:
            summary.excluded += 1
            return None
        at = record.started_at
        summary.calls += 1
        summary.first, summary.last = min(summary.first or at, at), max(summary.last or at, at)
        return record if service is None else msgspec.structs.replace(record, service=service)

    for call in calls:
        target, line = staged.transcript_calls, cast(object, call)
        if isinstance(call, CatalogueEntry):
            if service is not None and isinstance(call, TurnRecord):
                line = msgspec.structs.replace(call, service=service)
            target = staged.catalogue
        elif isinstance(call, NumberedList):
            call.records = list(filter(None, map(count_and_filter, call.records)))
            summary.links.update(islice(call.results, 1))
            target = staged.lists
        elif record := count_and_filter(call.record):
            call.record = record
            if isinstance(call, ReceivedCall):
                target, line = (staged.records, record) if call.is_final else (staged.spans, call)
        else:
            continue
        target.write(msgspec.json.encode(line) + b"\n")
    return summary
