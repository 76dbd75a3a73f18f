"""Loads files into a local store. All of them are checked before any call is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from tempfile import TemporaryFile
from typing import IO

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.files import LineError, values_in
from tooltrace._intake.formats import FORMATS
from tooltrace._intake.linking import store_calls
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
    first: datetime | None = None
    last: datetime | None = None

    def note(self, record: CallRecord) -> None:
        self.found += 1
        self.first = min(self.first or record.started_at, record.started_at)
        self.last = max(self.last or record.started_at, record.started_at)


def import_files(store: LocalStore, names: Sequence[str]) -> Imported:
    screen, imported = Screen(store.folder), Imported()
    try:
        # Calls wait on disk, already masked, so that memory does not grow with the files.
        with TemporaryFile(dir=store.folder) as records, TemporaryFile(dir=store.folder) as spans:
            for call in _calls_in(names, screen, imported):
                imported.note(call.record)
                file, held = (records, call.record) if call.is_final else (spans, call)
                file.write(msgspec.json.encode(held) + b"\n")
            _store(store, records, spans, imported)
    except OSError as error:
        raise InputError(f"cannot use the store {store}: {error}") from None
    return imported


def _calls_in(names: Sequence[str], screen: Screen, imported: Imported) -> Iterator[Received]:
    try:
        for name in names:
            for line, value in values_in(name):
                try:
                    for item in value if isinstance(value, list) else [value]:
                        yield from _calls_of(item, screen, imported)
                except InputError as error:
                    raise LineError(name, line, error) from None
    except InputError as error:
        raise InputError(f"{error}. Nothing was imported") from None
    except MemoryError:
        raise InputError(f"there is too little memory for {name}. Nothing was imported") from None


def _calls_of(value: object, screen: Screen, imported: Imported) -> list[Received]:
    for reader in FORMATS:
        if isinstance(value, dict) and reader.recognises(value):
            calls, ignored, rejections = reader.read(value, screen)
            if rejections:
                raise InputError(rejections[0])
            imported.ignored_spans += ignored
            wanted = screen.wanted(calls)
            imported.unwanted += len(calls) - len(wanted)
            return wanted
    raise InputError(f"neither {' nor '.join(reader.NAME for reader in FORMATS)}")


def _store(store: LocalStore, records: IO[bytes], spans: IO[bytes], imported: Imported) -> None:
    records.seek(0)
    spans.seek(0)
    received = map(msgspec.json.Decoder(Received).decode, spans)
    try:
        with store.session() as session:
            imported.new += session.add(map(msgspec.json.Decoder(CallRecord).decode, records))
        while group := list(islice(received, _GROUP)):
            # A session each, so that other readers get their turn.
            with store.session() as session:
                imported.new += store_calls(session, group)
    except InputError as error:
        raise InputError(
            f"{error}. {imported.new:,} calls were imported before that: importing again is safe"
        ) from None
