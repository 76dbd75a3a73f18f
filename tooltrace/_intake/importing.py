"""Loads files into a local store. All of them are checked before any call is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from tempfile import TemporaryFile
from typing import IO

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.folders import list_files
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._intake.staging import Contents, Staged, stage
from tooltrace._model.record import CallRecord
from tooltrace._rules.received import Received
from tooltrace._store.local.linking import GROUP, store_calls
from tooltrace._store.local.store import LocalStore


@dataclass
class Imported(Contents):
    """What was in all the files."""

    new: int = 0
    # Calls that were left out because `forget` had erased them.
    erased: int = 0
    understood_files: int = 0
    # Of those in folders: the empty and unrelated ones, and what is wrong with the bad ones.
    passed_over_files: int = 0
    bad_files: list[str] = field(default_factory=list)

    def add(self, part: Contents) -> None:
        super().add(part)
        self.understood_files += part.is_understood
        self.passed_over_files += not (part.is_understood or part.fault)
        self.bad_files += [part.fault] if part.fault else []


def import_files(
    store: LocalStore,
    names: Sequence[str],
    service: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Imported:
    """A file that is named must be wholly good. One that is found in a folder may be left out."""
    sanitizer, (files, unrelated, failures) = (
        Sanitizer(store.folder),
        list_files(names, store.folder),
    )
    imported = Imported(passed_over_files=unrelated, bad_files=failures)
    done, total = 0, sum(file.size for file in files)
    on_progress(done, total)
    try:
        with TemporaryFile(dir=store.folder) as records, TemporaryFile(dir=store.folder) as spans:
            read = stage(files, sanitizer, service, Staged(records, spans))
            for file, contents in zip(files, read, strict=True):
                if contents.fault and file.was_named:
                    raise InputError(f"{contents.fault}. Nothing was imported")
                imported.add(contents)
                on_progress(done := done + file.size, total)
            _store(store, records, spans, imported)
    except OSError as error:
        raise InputError(f"cannot use the store {store}: {error}") from None
    return imported


def _store(store: LocalStore, records: IO[bytes], spans: IO[bytes], imported: Imported) -> None:
    records.seek(0)
    spans.seek(0)
    received = map(msgspec.json.Decoder(Received).decode, spans)
    try:
        with store.session() as session:
            imported.new += session.add(map(msgspec.json.Decoder(CallRecord).decode, records))
            imported.erased += session.blocked_calls
            if imported.unanswered:
                # A resumed session, or an earlier import, may have had the result.
                known = session.query(
                    "SELECT id FROM calls WHERE id IN $ids", {"ids": imported.unanswered}
                )
                imported.unanswered -= {call_id for (call_id,) in known}
        while group := list(islice(received, GROUP)):
            # A session each, so that other readers get their turn.
            with store.session() as session:
                imported.new += store_calls(session, session.without_erased(group))
                imported.erased += session.blocked_calls
    except InputError as error:
        raise InputError(
            f"{error}. {imported.new:,} calls were imported before that: importing again is safe"
        ) from None
