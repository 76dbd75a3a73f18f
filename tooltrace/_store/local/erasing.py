"""Erases calls from every file of the store.

Deleted rows stay in DuckDB's file, so the other rows are copied to a new file, which takes its
place. That comes last: until then the calls can still be found, and erasing again finishes the job.
"""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from tooltrace._model import hash_keys, journal_format, loaded_offsets
from tooltrace._model.record import CallRecord
from tooltrace._store.interface import Row, with_descendants
from tooltrace._store.local import (
    blanking,
    catalogue,
    clock_history,
    database,
    inbox,
    open_calls,
    retention,
    schema,
    senders,
    tombstones,
)
from tooltrace._store.local.batch import InsertBatch

_COPIED_WHOLE = ("segments", "losses", "last_load", "upkeep", "imported_files")
_OWN_FILES = (
    *(journal_format.MANIFEST, loaded_offsets.FILE, retention.FILE, "totals.json"),
    *(clock_history.FILE, tombstones.FILE, "watch", inbox.FOLDER, hash_keys.FOLDER),
    *(senders.FILE, senders.START_FILE),
    *("journal/*.jsonl", "journal/*.lossy", "database/lock", "database/queue"),
    *(f"database/{database.FILE}", f"database/{database.FILE}.wal", "database/version.v*.duckdb"),
)


class Selection(NamedTuple):
    """A condition on `calls`, and exactly the values that it binds."""

    where: str
    values: dict[str, object]

    @classmethod
    def by_ids(cls, ids: Collection[str], column: str = "id") -> "Selection":
        """Return the selection of the calls whose `column` holds one of `ids`."""
        chosen = """(SELECT unnest(from_json($chosen, '["VARCHAR"]')))"""
        return cls(f"{column} IN {chosen}", {"chosen": schema.as_json(list(ids))})

    def negation_sql(self) -> str:
        """Return the condition for the calls that are not selected."""
        return f"NOT coalesce({self.where}, false)"


def unended_records(connection: DuckDBPyConnection) -> list[CallRecord]:
    """Return a record for each open call, as if its process had died now."""
    return [call.as_ended() for call in open_calls.read(connection).values() if call.started]


def query_unended(
    connection: DuckDBPyConnection, folder: Path, sql: str, values: dict[str, object]
) -> list[Row]:
    """Return the rows of a SELECT in which `calls` are the calls still open."""
    if not (known := unended_records(connection)):
        return []
    batch = InsertBatch(folder / database.FOLDER)
    batch.extend(known)
    with closing(database.in_memory()) as scratch:
        batch.insert(scratch, trust_start_times=False)
        return scratch.execute(sql, values).fetchall()


def ids_with_nested(connection: DuckDBPyConnection, folder: Path, selection: Selection) -> set[str]:
    """Return the ids of the selected calls, ended or not, and of those nested in them."""

    def ids_of(chosen: Selection) -> set[str]:
        sql = f"SELECT id FROM calls WHERE {chosen.where}"
        rows = connection.execute(sql, chosen.values).fetchall()
        return {
            call_id for (call_id,) in rows + query_unended(connection, folder, sql, chosen.values)
        }

    return with_descendants(
        ids_of(selection), lambda ids: ids_of(Selection.by_ids(ids, "parent_id"))
    )


def erase(
    connection: DuckDBPyConnection,
    folder: Path,
    selection: Selection,
    cause: Literal["expired", "forgotten"],
    unended_ids: Collection[str] = (),
) -> None:
    """Erase the selected calls from a store that has just been loaded, and close `connection`.

    Of the calls still open, those among `unended_ids` are erased. So is what the caller has marked
    in the `catalogue`.
    """
    still_open = {
        call_id: call.without_content() if call_id in unended_ids else call
        for call_id, call in open_calls.read(connection).items()
    }
    running = {call_id for call_id, call in still_open.items() if not call.is_forgotten}
    _blank_journal(connection, folder, selection, running)
    with database.replace_database(connection, folder) as new:
        connection.execute(
            f"INSERT INTO {new}.calls BY NAME SELECT * FROM calls WHERE {selection.negation_sql()}",
            selection.values,
        )
        catalogue.copy_unmarked(connection, new)
        for table in _COPIED_WHOLE:
            connection.execute(f"DELETE FROM {new}.{table}")
            connection.execute(f"INSERT INTO {new}.{table} SELECT * FROM {table}")
        schema.replace_rows(connection, f"{new}.open_calls", schema.as_json(still_open))
        connection.execute(f"UPDATE {new}.upkeep SET {cause}_at = ?", [schema.now()])


def foreign_files(folder: Path) -> list[Path]:
    """Return the files in the store that tooltrace did not write, such as a database's backup."""
    own = {path for pattern in _OWN_FILES for path in folder.glob(pattern)}
    parts = [folder, folder / journal_format.JOURNAL_FOLDER, folder / database.FOLDER]
    return sorted({path for part in parts for path in part.glob("*")} - own - set(parts))


def _blank_journal(
    connection: DuckDBPyConnection, folder: Path, selection: Selection, running: set[str]
) -> None:
    """Overwrite each loaded journal line, unless its call is kept or is among `running`."""
    offsets = {
        folder / journal_format.JOURNAL_FOLDER / name: offset
        for name, offset in connection.execute("FROM segments").fetchall()
    }
    in_journal = set().union(
        *(blanking.ids_in_segment(segment, end) for segment, end in offsets.items())
    )
    stored = connection.execute(
        f"SELECT id FROM calls WHERE id IN {schema.ID_LIST} AND {selection.negation_sql()}",
        selection.values | {"ids": schema.as_json(in_journal)},
    )
    kept = running | {call_id for (call_id,) in stored.fetchall()}
    kept |= catalogue.unmarked_ids(connection, in_journal)
    for segment, end in offsets.items():
        blanking.blank_lines(segment, 0, end, lambda call_id: call_id not in kept)
