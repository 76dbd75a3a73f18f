"""The store in a folder: a journal, loaded into DuckDB by whoever reads it."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

from tooltrace._errors import InputError
from tooltrace._guard import warn_once
from tooltrace._model import hash_keys, journal_format, loss_counts
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.record import CallRecord
from tooltrace._rules.received import ReceivedCall
from tooltrace._rules.transcribed import TranscriptRecord
from tooltrace._store.corrections import CorrectionLists
from tooltrace._store.dialect import DuckDBDialect
from tooltrace._store.interface import (
    DroppedCounts,
    OnProgress,
    Params,
    Row,
    RunningCall,
    Session,
    Store,
    bind_parameters,
    prepend_ctes,
)
from tooltrace._store.local import (
    catalogue,
    database,
    decisions,
    erasing,
    failures,
    inbox,
    lines,
    linking,
    loader,
    open_calls,
    retention,
    schema,
    senders,
    unanswered,
)
from tooltrace._store.local.batch import InsertBatch
from tooltrace._store.local.query_limits import QueryLimits
from tooltrace._store.local.tombstones import Tombstones

_CHUNK_ROWS = 2048


class LocalStore(Store):
    """A store in a folder on this machine."""

    folder: Path

    def __init__(self, folder: Path, *, is_for_erasing: bool = False) -> None:
        """With `is_for_erasing`, sessions open even if TOOLTRACE_RETENTION is refused.

        That lets `forget` erase the calls that stand in the way of a shorter period.
        """
        self.folder = folder
        self._is_for_erasing = is_for_erasing

    def __str__(self) -> str:
        return str(self.folder)

    @contextmanager
    def session(self, on_progress: OnProgress | None = None) -> Iterator["LocalSession"]:
        """Open a session, or share the one that this thread already has on the folder."""
        # A thread that opens a session inside another shares it, or it would wait for itself.
        key = (threading.get_ident(), self.folder.resolve())
        session = _sessions.get(key) or LocalSession(self.folder, on_progress, self._is_for_erasing)
        _sessions[key] = session
        session.depth += 1
        try:
            yield session
        finally:
            session.depth -= 1
            if not session.depth:
                del _sessions[key]
                session.close()


class LocalSession(Session):
    """Holds a local store's lock and its database.

    Opening a session migrates the database, loads the journal and the inbox, and erases expired
    calls. If the store does not exist, an empty database in memory stands for it.
    """

    dialect = DuckDBDialect()
    approximate = False

    def __init__(self, folder: Path, on_progress: OnProgress | None, is_for_erasing: bool) -> None:
        self.depth = 0
        # How many calls were not added, because `forget` had erased them.
        self.blocked_calls = 0
        # How many stored calls `add` has replaced with a different record.
        self.replaced_calls = 0
        self._is_for_erasing = is_for_erasing
        self._folder = folder
        self._on_progress = on_progress
        self._retention = retention.configured_period()
        self._resources = ExitStack()
        self.limits = QueryLimits()
        self._lists = CorrectionLists.load()
        # The SELECT that stands for `calls`, if any is corrected or withheld.
        self._calls_select: str | None = None
        # This is read before the journal, which then has every line shipped by those times.
        self._senders = senders.load(folder)
        with failures.as_input_errors(self._folder):
            self._is_on_disk = False
            if database.exists(folder):
                self._open()
            else:
                self._database = self._resources.enter_context(closing(database.in_memory()))
                if self._retention and (folder / journal_format.MANIFEST).exists():
                    retention.save_period(folder, self._retention)

    def close(self) -> None:
        with failures.as_input_errors(self._folder):
            self._resources.close()

    def running(self) -> list[RunningCall]:
        with failures.as_input_errors(self._folder):
            calls = open_calls.read(self._database).values()
        running = [call.as_running(self._senders) for call in calls if call.is_running]
        return sorted(running, key=lambda call: (call.started.started_at, call.started.id))

    def server_started_at(self) -> datetime | None:
        return senders.load_server_start(self._folder)

    def open_senders(self) -> set[str]:
        """Return the programs whose shipped calls have not all ended."""
        with failures.as_input_errors(self._folder):
            calls = open_calls.read(self._database).values()
        return {call.segment for call in calls if call.is_shipped}

    def dropped(self) -> DroppedCounts:
        [(reported, inferred, bad)] = self.query(
            "SELECT sum(reported), sum(unexplained), sum(bad_lines) FROM losses"
        )
        with failures.as_input_errors(self._folder):
            unwritten = sum(loss_counts.totals(self._folder, "lost").values())
            unsent = sum(loss_counts.totals(self._folder, "unsent").values())
        # A writer reports the losses that a reader inferred too, so these overlap.
        return DroppedCounts(max((reported or 0) + unwritten, inferred or 0) + unsent, bad or 0)

    def hash_keys(self) -> list[str]:
        manifest = journal_format.read_manifest(self._folder)
        with failures.as_input_errors(self._folder):
            shipped = hash_keys.list_keys(self._folder)
        return super().hash_keys() + ([manifest.hash_key] if manifest else []) + shipped

    def cursor(self) -> int:
        return int(self.query("SELECT load_sequence FROM last_load")[0][0])

    def add(self, records: Iterable[CallRecord], *, replace: bool = False) -> int:
        """Store the records in one transaction, but none that `forget` has erased."""
        checked: Iterator[CallRecord] = map(_check_record, records)
        if (first := next(checked, None)) is None:
            return 0
        checked = chain([first], checked)
        with failures.as_input_errors(self._folder):
            self._create_if_missing()
            tombstones = Tombstones(self._folder)
        if tombstones:
            checked = (call for call in checked if not self._is_blocked(tombstones, call))
        added = 0
        # Closing the cursor rolls back whatever it has not committed.
        with database.limit_memory(self._database), closing(self._database.cursor()) as writer:
            writer.begin()
            while (batch := self._next_batch(checked)).ids:
                with failures.as_input_errors(self._folder):
                    inserted = batch.insert(writer, trust_start_times=False, replace=replace)
                added += inserted.new
                self.replaced_calls += inserted.replaced
            with failures.as_input_errors(self._folder):
                tombstones.save()
                writer.commit()
        with failures.as_input_errors(self._folder):
            self._update_calls_select()
        return added

    def add_catalogue(self, entries: Iterable[CatalogueEntry], *, replace: bool = False) -> None:
        """Store the turns, toolsets and definitions that are new, but no turn that was erased.

        The entries are masked already, such as those of `Sanitizer.make_offer(...).entries()`.
        With `replace`, a turn takes the place of the stored one that has its id.
        """
        entries = iter(entries)
        while (first := next(entries, None)) is not None:
            with failures.as_input_errors(self._folder):
                self._create_if_missing()
                tombstones, batch = (
                    Tombstones(self._folder),
                    InsertBatch(self._folder / database.FOLDER),
                )
            for entry in chain([first], entries):
                batch.catalogue.add(entry, tombstones)
                if not batch.remaining_capacity():
                    break
            with failures.as_input_errors(self._folder), closing(self._database.cursor()) as writer:
                writer.begin()
                batch.insert(writer, trust_start_times=False, replace=replace)
                writer.commit()

    def delete(self, ids: Collection[str]) -> None:
        """Delete records that others have replaced. Unlike `forget`, this leaves no tombstone."""
        if ids:
            with failures.as_input_errors(self._folder):
                schema.delete_calls(self._database, ids)

    def imported_files(self) -> dict[str, str]:
        """Return each imported file's state by its key, as `save_imported_files` stored them."""
        return dict(self.query("SELECT id, state FROM imported_files"))

    def save_imported_files(self, states: dict[str, str]) -> None:
        """Store the states of imported files by key, unless the store has no database yet."""
        if states and self._is_on_disk:
            rows = schema.as_json(self.imported_files() | states)
            with failures.as_input_errors(self._folder):
                schema.replace_rows(self._database, "imported_files", rows)

    def without_erased_former_ids(self, calls: list[TranscriptRecord]) -> list[TranscriptRecord]:
        """Leave out the calls that `forget` erased under the ids of an earlier import."""
        with failures.as_input_errors(self._folder):
            tombstones = Tombstones(self._folder)
        kept = [c for c in calls if not (c.former_id and tombstones.has_call(c.former_id))]
        self.blocked_calls += len(calls) - len(kept)
        return kept

    def without_erased(self, received: Sequence[ReceivedCall]) -> Sequence[ReceivedCall]:
        """Leave out the spans of calls that `forget` has erased, and the spans beneath those."""
        with failures.as_input_errors(self._folder):
            if not (tombstones := Tombstones(self._folder)):
                return received
            # Outer calls go first, so that the calls nested in them find their tombstones.
            by_start = sorted(received, key=lambda each: each.record.started_at)
            blocked = {
                each.record.id
                for each in by_start
                if self._is_blocked(tombstones, each.record, each.ancestors)
            }
            tombstones.save()
        return [each for each in received if each.record.id not in blocked]

    def _is_blocked(
        self, tombstones: Tombstones, call: CallRecord, ancestors: Iterable[str] = ()
    ) -> bool:
        """Say whether a tombstone keeps the call out, and count it if so."""
        is_blocked = tombstones.blocks(call, ancestors)
        self.blocked_calls += is_blocked
        return is_blocked

    def _next_batch(self, records: Iterator[CallRecord]) -> InsertBatch:
        """Return a batch filled from `records`. It is empty once they are exhausted."""
        batch = InsertBatch(self._folder / database.FOLDER)
        # Reading the caller's records can fail too, and that is no fault of the store.
        while chunk := list(islice(records, min(_CHUNK_ROWS, batch.remaining_capacity()))):
            with failures.as_input_errors(self._folder):
                batch.extend(chunk)
        return batch

    def ids_to_forget(self, where: str, params: Params) -> set[str]:
        """Return the ids of the matching calls, running or not, and of those nested in them."""
        selection = erasing.Selection(where, bind_parameters(where, params))
        with failures.as_input_errors(self._folder):
            return erasing.ids_with_nested(self._database, self._folder, selection)

    def query_unended(self, sql: str, params: Params) -> list[Row]:
        """Return the rows of a SELECT over the calls that have not ended, as far as is known."""
        with failures.as_input_errors(self._folder):
            return erasing.query_unended(
                self._database, self._folder, sql, bind_parameters(sql, params)
            )

    def mark_offers(self, ids: set[str], where: str, params: Params, tool: str | None) -> int:
        """Mark the catalogue entries that `forget` erases with the calls `ids`, and count them.

        Those are the turns that meet `where` or took place inside these calls, or with `tool`,
        that tool's definitions in the turns that meet `where`.
        """
        selection = erasing.Selection(where, bind_parameters(where, params))
        with failures.as_input_errors(self._folder):
            inside = erasing.Selection.by_ids(ids, "parent_id")
            catalogue.mark_forgotten(self._database, inside, selection, tool)
            return len(catalogue.marked_ids(self._database, "definitions" if tool else "turns"))

    def forget(self, ids: set[str]) -> None:
        """Erase these calls and the entries that `mark_offers` marked from every file of the store.

        This also clears whatever an interrupted `forget` left behind.
        """
        if not self._is_on_disk:
            return
        selection = erasing.Selection.by_ids(ids)
        with failures.as_input_errors(self._folder):
            tombstones = Tombstones(self._folder)
            self._calls_select = None  # Withheld calls need tombstones too.
            for call in self.records(selection.where, selection.values, order="id"):
                tombstones.add(call)
            for call in erasing.unended_records(self._database):
                if call.id in ids:
                    tombstones.add(call)
            for turn_id in catalogue.marked_ids(self._database, "turns"):
                tombstones.add_turn(turn_id)
            tombstones.save()
            erasing.erase(self._database, self._folder, selection, "forgotten", ids)
            self._database = database.connect(self._folder)
            self._load()  # A call that was running may have written more meanwhile.
            self._update_calls_select()

    def forgotten_at(self) -> datetime | None:
        """Return when `forget` last ran."""
        moment: datetime | None = self.query("SELECT forgotten_at FROM upkeep")[0][0]
        return moment

    def _create_if_missing(self) -> None:
        if not self._is_on_disk:
            journal_format.create_store(self._folder)
            self._open()

    def _open(self) -> None:
        """Lock and open the database, and bring it up to date."""
        with ExitStack() as resources:
            resources.enter_context(database.locked(self._folder))
            self._database = database.connect(self._folder)
            # Erasing replaces the connection.
            resources.callback(lambda: self._database.close())
            self._is_on_disk = True
            is_in_force = self._change_retention()
            cutoff = retention.expiry_cutoff(self._database, self._folder) if is_in_force else None
            self._load()
            # Calls expire after loading, because a start that is loaded late must still find its
            # end, or it would pass for a death.
            if cutoff:
                self._expire(cutoff)
            self._update_calls_select()
            self._resources.push(resources.pop_all())

    def _update_calls_select(self) -> None:
        """Build the SELECT that queries see as `calls`: corrected, and without withheld calls."""
        # Closing the cursor rolls back whatever it has not committed.
        with closing(self._database.cursor()) as writer:
            self._calls_select = decisions.update(writer, self._lists)
            if unanswered.withholds_any(writer):
                calls = self._calls_select or "FROM main.calls"
                self._calls_select = f"SELECT * FROM ({calls}) WHERE NOT {unanswered.IS_WITHHELD}"

    def _change_retention(self) -> bool:
        """Apply TOOLTRACE_RETENTION. Return False if a session for erasing had it refused."""
        try:
            if self._retention:
                retention.change_period(self._database, self._folder, self._retention)
        except retention.WouldEraseError:
            if not self._is_for_erasing:
                raise
            return False
        return True

    def _load_journal(self) -> None:
        with database.limit_memory(self._database):
            loader.load(self._database, self._folder, self._on_progress)

    def _load(self) -> None:
        """Load the journal, and then the inbox."""
        self._load_journal()
        for group in inbox.take(self._folder, linking.GROUP_SIZE):
            # The journal may have gained calls meanwhile that these spans repeat.
            self._load_journal()
            calls = [call for call in group if call is not None]
            linking.store_calls(self, self.without_erased(calls))
            if damaged := len(group) - len(calls):
                row = [schema.now(), damaged]
                self._database.execute("INSERT INTO losses VALUES (?, 0, 0, ?)", row)
        for entries in inbox.take_catalogue(self._folder, linking.GROUP_SIZE):
            self.add_catalogue(entries)

    def _expire(self, cutoff: datetime) -> None:
        """Erase what was loaded before `cutoff`. With no room for a copy, only delete the rows."""
        # A writer may be replacing its file of counts at this moment.
        with suppress(FileNotFoundError):
            loss_counts.expire(self._folder, cutoff.replace(tzinfo=UTC).timestamp())
        expired = erasing.Selection(retention.EXPIRED, {"cutoff": cutoff, "now": schema.now()})
        try:
            with closing(self._database), failures.as_input_errors(self._folder):
                catalogue.mark_expired(self._database, *expired)
                erasing.erase(self._database, self._folder, expired, "expired")
        except InputError as error:
            # With no room for a copy the store must still be read, and must stop growing.
            self._database = database.connect(self._folder)
            self._database.execute(f"DELETE FROM calls WHERE {expired.where}", expired.values)
            catalogue.mark_expired(self._database, *expired)
            catalogue.delete_marked(self._database)
            self._database.execute("UPDATE upkeep SET expired_at = ?", [schema.now()])
            warn_once("expiry", f"the text of expired calls stays on disk for now: {error}")
        else:
            self._database = database.connect(self._folder)

    def _execute(self, sql: str, values: dict[str, object]) -> Iterator[Row]:
        """Run SQL within the session's limits, with `calls` standing for the corrected calls."""
        if self._calls_select is not None:
            sql = prepend_ctes(f"calls AS NOT MATERIALIZED ({self._calls_select})", sql)
        # A cursor of its own, so that other queries can run while this one is being read.
        with (
            failures.as_input_errors(self._folder),
            closing(self._database.cursor()) as reader,
            self.limits.track_cursor(reader),
        ):
            reader.execute(sql, values)
            count = 0
            while rows := reader.fetchmany(_CHUNK_ROWS):
                count += len(rows)
                self.limits.check_rows(count)
                yield from rows


_sessions: dict[tuple[int, Path], LocalSession] = {}


def _check_record(record: CallRecord) -> CallRecord:
    """Validate a record by the rules for a journal line, and return it as the loader would."""
    try:
        entry = lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(f"the call {record.id!r:.80} cannot be stored: {error}") from None
    assert isinstance(entry, CallRecord)
    return entry
