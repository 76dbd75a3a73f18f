"""The store in a folder: a journal, loaded into DuckDB by whoever reads it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path

import duckdb

from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._model.record import CallRecord
from tooltrace._store.dialect import DuckDBDialect
from tooltrace._store.interface import Dropped, OnProgress, Row, RunningCall, Session, Store
from tooltrace._store.local import database, lines, loader, open_calls, retention, schema
from tooltrace._store.local.batch import Batch, remove_leftovers

_CHUNK_ROWS = 2048


class LocalStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __str__(self) -> str:
        return str(self.folder)

    @contextmanager
    def session(self, on_progress: OnProgress | None = None) -> Iterator[Session]:
        # A thread that opens a session inside another shares it, or it would wait for itself.
        key = (threading.get_ident(), self.folder.resolve())
        session = _sessions.get(key) or LocalSession(self.folder, on_progress)
        _sessions[key] = session
        session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users:
                del _sessions[key]
                session.close()


class LocalSession(Session):
    dialect = DuckDBDialect()
    approximate = False

    def __init__(self, folder: Path, on_progress: OnProgress | None) -> None:
        self.users = 0
        self._folder = folder
        self._on_progress = on_progress
        self._retention = retention.configured_period()
        self._resources = ExitStack()
        with self._explaining_failures():
            self._is_on_disk = database.exists(folder)
            if self._is_on_disk:
                self._open()
            else:
                self._database = self._resources.enter_context(closing(database.empty()))

    def close(self) -> None:
        with self._explaining_failures():
            self._resources.close()

    def running(self) -> list[RunningCall]:
        calls = open_calls.read(self._database).values()
        running = [call.as_running() for call in calls if call.is_running]
        return sorted(running, key=lambda call: (call.started.started_at, call.started.id))

    def dropped(self) -> Dropped:
        # A writer that recovers reports the losses that a reader inferred, so these overlap.
        [(lost, bad)] = self.query(
            "SELECT greatest(sum(reported), sum(unexplained)), sum(bad_lines) FROM losses"
        )
        return Dropped(lost or 0, bad or 0)

    def hash_keys(self) -> list[str]:
        manifest = journal_format.read_manifest(self._folder)
        return super().hash_keys() + ([manifest.hash_key] if manifest else [])

    def cursor(self) -> int:
        return schema.last_sequence(self._database)

    def add(self, records: Iterable[CallRecord]) -> int:
        checked: Iterator[CallRecord] = map(_checked, records)
        if (first := next(checked, None)) is None:
            return 0
        checked = chain([first], checked)
        with self._explaining_failures():
            if not self._is_on_disk:
                journal_format.create_store(self._folder)
                self._open()
                self._is_on_disk = True
        added = 0
        # Closing the cursor rolls back whatever it has not committed.
        with database.little_memory(self._database), closing(self._database.cursor()) as writer:
            writer.begin()
            while (batch := self._next_batch(checked)).ids:
                with self._explaining_failures():
                    added += batch.insert(writer, trust_start_times=False)
            with self._explaining_failures():
                writer.commit()
        return added

    def _next_batch(self, records: Iterator[CallRecord]) -> Batch:
        batch = Batch(self._folder / database.FOLDER)
        # Reading the caller's records can fail too, and that is no fault of the store.
        while chunk := list(islice(records, min(_CHUNK_ROWS, batch.room()))):
            with self._explaining_failures():
                batch.extend(chunk)
        return batch

    def _open(self) -> None:
        with ExitStack() as resources:
            connection = resources.enter_context(database.opened(self._folder))
            remove_leftovers(self._folder / database.FOLDER)
            with database.little_memory(connection):
                loader.load(connection, self._folder, self._on_progress)
            # After loading: a late start must still find its end, or it would pass for a death.
            retention.expire(connection, self._retention)
            self._database = connection
            self._resources.push(resources.pop_all())

    def _execute(self, sql: str, values: dict[str, object]) -> Iterator[Row]:
        # A cursor of its own, so that other queries can run while this one is being read.
        with self._explaining_failures(), closing(self._database.cursor()) as reader:
            reader.execute(sql, values)
            while rows := reader.fetchmany(_CHUNK_ROWS):
                yield from rows

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, duckdb.OperationalError, duckdb.FatalException) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot use the store {self._folder}: {cause}") from None


_sessions: dict[tuple[int, Path], LocalSession] = {}


def _checked(record: CallRecord) -> CallRecord:
    """Hold a record to the same rules as a line of the journal."""
    try:
        entry = lines.parse(journal_format.encode_end(record))
    except lines.BAD_LINE as error:
        raise InputError(f"the call {record.id!r:.80} cannot be stored: {error}") from None
    assert isinstance(entry, CallRecord)
    return entry
