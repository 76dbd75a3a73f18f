"""Loads files into a local store. All of them are checked before any call is stored."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.folders import list_files
from tooltrace._intake.linking import store_calls
from tooltrace._intake.reading import FileReader, NotUnderstoodError
from tooltrace._intake.received import Received
from tooltrace._intake.screen import Screen
from tooltrace._model.record import CallRecord
from tooltrace._store.local.store import LocalStore

# Spans are compared with each other in groups of this many.
_GROUP = 10_000


@dataclass
class Imported:
    found: int = 0
    new: int = 0
    ignored_spans: int = 0
    # Calls of tools that have `record = false`.
    unwanted: int = 0
    # The ids of the calls that their transcript has no result for yet.
    unanswered: set[str] = field(default_factory=set)
    understood_files: int = 0
    # Of those in folders: the empty and unrelated ones, and what is wrong with the bad ones.
    passed_over_files: int = 0
    bad_files: list[str] = field(default_factory=list)
    first: datetime | None = None
    last: datetime | None = None

    def note(self, record: CallRecord) -> None:
        self.found += 1
        self.first = min(self.first or record.started_at, record.started_at)
        self.last = max(self.last or record.started_at, record.started_at)


class _Staging:
    """Calls wait on disk, already masked, so that memory does not grow with the files."""

    def __init__(self, screen: Screen, service: str | None, *files: IO[bytes]) -> None:
        self.imported = Imported()
        self.records, self.spans = files
        self._screen = screen
        self._service = screen.builder().masked("service", service)

    def add_file(self, name: str) -> None:
        """Stage all of the file's calls, or raise and stage none."""
        reader, imported = FileReader(name, self._screen), copy(self.imported)
        sizes = {file: file.tell() for file in (self.records, self.spans)}
        try:
            for call in reader.calls():
                self._add(call, imported)
        except (InputError, MemoryError) as error:
            for file, size in sizes.items():
                file.truncate(file.seek(size))
            if isinstance(error, MemoryError):
                raise InputError(f"there is too little memory for {name}") from None
            raise
        imported.ignored_spans += reader.ignored_spans
        imported.unanswered |= reader.unanswered()
        imported.understood_files += reader.is_understood
        imported.passed_over_files += not reader.is_understood
        self.imported = imported

    def _add(self, call: Received, imported: Imported) -> None:
        if not self._screen.wanted([call]):
            imported.unwanted += 1
            return
        if self._service is not None:
            call.record = msgspec.structs.replace(call.record, service=self._service)
        imported.note(call.record)
        file, held = (self.records, call.record) if call.is_final else (self.spans, call)
        file.write(msgspec.json.encode(held) + b"\n")


def import_files(
    store: LocalStore,
    names: Sequence[str],
    service: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Imported:
    """A file that is named must be wholly good. One that is found in a folder may be left out."""
    screen, listing = Screen(store.folder), list_files(names, store.folder)
    try:
        with TemporaryFile(dir=store.folder) as records, TemporaryFile(dir=store.folder) as spans:
            staging = _Staging(screen, service, records, spans)
            staging.imported.passed_over_files = listing.unrelated
            staging.imported.bad_files = listing.failures
            sizes = [_size(name) for name, _ in listing.files]
            done, total = 0, sum(sizes)
            for (name, was_named), size in zip(listing.files, sizes, strict=True):
                on_progress(done, total)
                _stage(staging, name, was_named=was_named)
                done += size
            on_progress(total, total)
            _store(store, records, spans, staging.imported)
    except OSError as error:
        raise InputError(f"cannot use the store {store}: {error}") from None
    return staging.imported


def _stage(staging: _Staging, name: str, *, was_named: bool) -> None:
    try:
        staging.add_file(name)
    except InputError as error:
        if was_named:
            raise InputError(f"{error}. Nothing was imported") from None
        if isinstance(error, NotUnderstoodError):
            staging.imported.passed_over_files += 1
        else:
            staging.imported.bad_files.append(str(error))


def _size(name: str) -> int:
    try:
        return Path(name).stat().st_size
    except OSError:
        return 0  # Reading it will say why.


def _store(store: LocalStore, records: IO[bytes], spans: IO[bytes], imported: Imported) -> None:
    records.seek(0)
    spans.seek(0)
    received = map(msgspec.json.Decoder(Received).decode, spans)
    try:
        with store.session() as session:
            imported.new += session.add(map(msgspec.json.Decoder(CallRecord).decode, records))
            if imported.unanswered:
                # A resumed session, or an earlier import, may have had the result.
                known = session.query(
                    "SELECT id FROM calls WHERE id IN $ids", {"ids": imported.unanswered}
                )
                imported.unanswered -= {call_id for (call_id,) in known}
        while group := list(islice(received, _GROUP)):
            # A session each, so that other readers get their turn.
            with store.session() as session:
                imported.new += store_calls(session, group)
    except InputError as error:
        raise InputError(
            f"{error}. {imported.new:,} calls were imported before that: importing again is safe"
        ) from None
