"""Loads files into a local store. All of them are checked before any call is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from tempfile import TemporaryFile
from typing import IO

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake import otlp
from tooltrace._intake.conversion import Received, convert
from tooltrace._intake.files import LineError, values_in
from tooltrace._intake.linking import store_calls
from tooltrace._intake.screen import Screen
from tooltrace._record import CallRecord
from tooltrace._store.local import LocalStore

# Spans are compared with each other in groups of this many.
_GROUP = 10_000
_CALL_KEYS = frozenset({"tool", "started_at", "outcome"})
# A Collector may write every signal to one file.
_OTHER_SIGNALS = frozenset({"resourceMetrics", "resourceLogs", "resourceProfiles"})


@dataclass
class Imported:
    found: int = 0
    new: int = 0
    ignored_spans: int = 0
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
                is_record = isinstance(call, CallRecord)
                (records if is_record else spans).write(msgspec.json.encode(call) + b"\n")
            _store(store, records, spans, imported)
    except OSError as error:
        raise InputError(f"cannot use the store {store}: {error}") from None
    return imported


def _calls_in(
    names: Sequence[str], screen: Screen, imported: Imported
) -> Iterator[CallRecord | Received]:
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


def _calls_of(value: object, screen: Screen, imported: Imported) -> Iterator[CallRecord | Received]:
    keys = value.keys() if isinstance(value, dict) else {"not an object"}
    if isinstance(value, dict) and not _CALL_KEYS.isdisjoint(keys):
        try:
            record = screen.record(value)
        except InputError as error:
            raise InputError(f"not a valid call: {error}") from None
        imported.note(record)
        yield record
    elif not otlp.ENVELOPE_KEYS.isdisjoint(keys):
        calls, ignored, rejections = convert(otlp.spans_in_json(value), screen)
        if rejections:
            raise InputError(rejections[0])
        imported.ignored_spans += ignored
        for call in calls:
            imported.note(call.record)
            yield call
    elif keys and _OTHER_SIGNALS.isdisjoint(keys):
        raise InputError("neither OTLP JSON nor a call as `tooltrace calls --json` writes it")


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
