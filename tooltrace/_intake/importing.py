"""Loads files into a local store. All of them are checked before any call is stored."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.file_states import FileStates
from tooltrace._intake.folders import InputFile, list_files
from tooltrace._intake.formats.transcripts.runs import NumberedList, calls_of_runs
from tooltrace._intake.formats.transcripts.transcript import UnpairedParts, pair_across_files
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._intake.staging import FileSummary, StagingFiles, stage_files, stage_items
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.record import CallRecord
from tooltrace._rules.received import ReceivedCall
from tooltrace._rules.transcribed import TranscriptRecord, is_random_call_id
from tooltrace._store.local import schema
from tooltrace._store.local.linking import GROUP_SIZE, store_calls
from tooltrace._store.local.store import LocalSession, LocalStore
from tooltrace._store.local.transcript_calls import store_transcript_calls


@dataclass
class ImportSummary(FileSummary):
    """Totals what was in all the files, and what became of it."""

    new: int = 0
    # Stored calls that were replaced, because an earlier import had read them differently.
    corrected: int = 0
    # Calls that were left out because `forget` had erased them.
    erased: int = 0
    # The calls that have no result yet, and by file, the number of results that have no call.
    unanswered: int = 0
    lone_results: dict[str, int] = field(default_factory=dict)
    understood_files: int = 0
    unchanged_files: int = 0
    # Of those in folders: the empty and unrelated ones, and what is wrong with the bad ones.
    passed_over_files: int = 0
    bad_files: list[str] = field(default_factory=list)

    def add(self, part: FileSummary) -> None:
        super().add(part)
        self.understood_files += part.is_understood
        self.passed_over_files += not (part.is_understood or part.fault)
        self.bad_files += [part.fault] if part.fault else []


def import_files(
    store: LocalStore,
    names: Sequence[str],
    service: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> ImportSummary:
    """Import the files that have changed since they were last imported.

    A file that is named must be good. One that is found in a folder may be left out.
    """
    sanitizer = Sanitizer(store.folder)
    files, unrelated, failures = list_files(names, store.folder)
    imported = ImportSummary(passed_over_files=unrelated, bad_files=failures)
    with store.session() as session:
        states = FileStates(session, sanitizer, service)
    changed: list[InputFile] = []
    unchanged: list[InputFile] = []
    for file in files:
        (unchanged if states.is_unchanged(file) else changed).append(file)
    imported.unchanged_files = sum(map(states.was_understood, unchanged))
    imported.passed_over_files += len(unchanged) - imported.unchanged_files
    if not changed:
        return imported
    unpaired: dict[str, UnpairedParts] = {}
    links: set[str] = set()

    def read(files: Sequence[InputFile], staged: StagingFiles) -> Iterator[InputFile]:
        """Stage the files and add them to the summary, yielding each when it is done."""
        for file, summary in zip(
            files, stage_files(files, sanitizer, service, staged), strict=True
        ):
            if summary.fault and file.was_named:
                raise InputError(f"{summary.fault}. Nothing was imported")
            imported.add(summary)
            links.update(summary.links)
            if summary.unpaired:
                unpaired[file.name] = summary.unpaired
            # A file that gave only errors is not marked, so the next import reports them again.
            if not (summary.fault or summary.has_only_errors()):
                states.mark_read(file, summary.links, summary.is_understood)
            yield file

    try:
        with ExitStack() as opened:
            parts = (
                opened.enter_context(TemporaryFile(dir=store.folder)) for _ in StagingFiles._fields
            )
            staged, done, total = StagingFiles(*parts), 0, sum(file.size for file in changed)
            on_progress(done, total)
            for file in read(changed, staged):
                on_progress(done := done + file.size, total)
            imported.unchanged_files -= len(
                list(read(states.linked_files(unchanged, links), staged))
            )
            paired = pair_across_files(unpaired.values(), sanitizer)
            FileSummary.add(imported, stage_items(paired, sanitizer, service, staged))
            _store_records_and_spans(store, staged, imported)
            # The files are noted last, so an import that is killed is simply done again.
            with store.session() as session:
                _store_transcripts(session, staged, imported, sets_service=service is not None)
                _count_unpaired(session, unpaired, imported)
                states.save(session)
    except OSError as error:
        raise InputError(f"cannot use the store {store}: {error}") from None
    return imported


def _store_records_and_spans(
    store: LocalStore, staged: StagingFiles, imported: ImportSummary
) -> None:
    """Store the staged calls that did not come from transcripts."""
    if staged.records.tell():
        with _add_count_to_errors(imported), store.session() as session:
            imported.new += session.add(_read_back(staged.records, CallRecord))
            imported.erased += session.blocked_calls
    received = _read_back(staged.spans, ReceivedCall)
    while group := list(islice(received, GROUP_SIZE)):
        # A session each, so that other readers get their turn.
        with _add_count_to_errors(imported), store.session() as session:
            imported.new += store_calls(session, session.without_erased(group))
            imported.erased += session.blocked_calls


def _store_transcripts(
    session: LocalSession, staged: StagingFiles, imported: ImportSummary, *, sets_service: bool
) -> None:
    """Store the staged calls of transcripts and message lists, and all catalogue entries."""
    runs = calls_of_runs(_shortest_first(staged.lists))
    calls = chain(_read_back(staged.transcript_calls, TranscriptRecord), runs)
    catalogue = _read_back(staged.catalogue, CatalogueEntry)
    with _add_count_to_errors(imported):
        changes = store_transcript_calls(session, calls, catalogue, sets_service=sets_service)
    imported.new += changes.new
    imported.corrected = changes.corrected
    imported.erased += session.blocked_calls


@contextmanager
def _add_count_to_errors(imported: ImportSummary) -> Iterator[None]:
    """Add to an InputError how many calls were imported before it."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"{error}. {imported.new:,} calls were imported before that: importing again is safe"
        ) from None


def _read_back(lines: IO[bytes], kind: Any) -> Iterator[Any]:
    """Decode a staging file's lines from its start."""
    lines.seek(0)
    return map(msgspec.json.Decoder(kind).decode, lines)


def _shortest_first(lists: IO[bytes]) -> Iterator[NumberedList]:
    """Yield the staged lists by their lengths, holding one at a time."""
    lists.seek(0)
    decode = msgspec.json.Decoder(NumberedList).decode
    places = [(len(decode(line).steps), lists.tell() - len(line)) for line in lists]
    for _, offset in sorted(places):
        lists.seek(offset)
        yield decode(lists.readline())


def _count_unpaired(
    session: LocalSession, unpaired: dict[str, UnpairedParts], imported: ImportSummary
) -> None:
    """Count the calls without results and the results without calls, unless already stored."""
    calls = {call.id: call.request.id for each in unpaired.values() for call in each.calls}
    results = {name: [r.answer.id for r in each.results] for name, each in unpaired.items()}
    stored: set[str | None] = set()
    if ids := set(filter(is_random_call_id, chain(calls.values(), *results.values()))):
        sql = f"SELECT tool_call_id FROM calls WHERE tool_call_id IN {schema.ID_LIST}"
        given = {"ids": schema.as_json([id.encode(errors="replace").decode() for id in ids if id])}
        stored = {id for (id,) in session.query(sql, given)}
    imported.unanswered = sum(id not in stored for id in calls.values())
    lone = {name: sum(id not in stored for id in ids) for name, ids in results.items()}
    imported.lone_results = {name: count for name, count in lone.items() if count}
