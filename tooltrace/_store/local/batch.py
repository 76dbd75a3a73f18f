"""Collects calls, and inserts them into DuckDB in one statement.

The calls pass through a file, because that is DuckDB's only fast way in without Arrow or NumPy, and
because it keeps them out of memory.
"""

import glob
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._model.record import PRESUMED_RULES, CallRecord
from tooltrace._store.dialect import DuckDBDialect
from tooltrace._store.expected import expected_sql
from tooltrace._store.local import mcp_duplicates, schema, unanswered
from tooltrace._store.local.catalogue import CatalogueBatch

# Exactly one of DuckDB's row groups. Any other size is compressed again later, at twice the cost.
MAX_CALLS = 122_880
_MAX_BYTES = 512 * 2**20
SUFFIX = ".batch"
_encode_lines = msgspec.json.Encoder().encode_lines

_FILLED = {field: f'coalesce("{field}", {value})' for field, value in schema.DEFAULTS.items()}
_FILLED["expected"] = expected_sql(DuckDBDialect(), "expected")
_VALUES = ", ".join(
    f'{_FILLED[field]} AS "{field}"' if field in _FILLED else f'"{field}"' for field in schema.TYPES
)
_ROWS = f"""SELECT {_VALUES} FROM read_json(
    $path, format = 'newline_delimited', compression = 'uncompressed', hive_partitioning = false,
    columns = {schema.TYPES}
)"""
_INSERT = f"""INSERT INTO calls BY NAME
SELECT *, $sequence AS load_sequence, $now AS loaded_at FROM ({_ROWS})"""
_DIFFERS = " OR ".join(f'old."{name}" IS DISTINCT FROM new."{name}"' for name in schema.TYPES)
_IS_PRESUMED = f"coalesce({{}}.outcome_rule IN {tuple(sorted(PRESUMED_RULES))}, false)"
_IS_BETTER = f"{_IS_PRESUMED.format('old')} AND NOT {_IS_PRESUMED.format('new')}"
# A replacement keeps its place in the order of loads, so that running totals count the call once.
_FIND_REPLACEMENTS = f"""CREATE OR REPLACE TEMP TABLE replacements AS
SELECT new.*, coalesce(old.load_sequence, (FROM last_load)) AS load_sequence, old.loaded_at
FROM ({_ROWS}) AS new JOIN calls AS old USING (id) WHERE """
_REPLACE = """DELETE FROM calls WHERE id IN (SELECT id FROM replacements);
INSERT INTO calls BY NAME FROM replacements; DROP TABLE replacements"""


class InsertCounts(NamedTuple):
    """How many calls of a batch were new, and how many replaced a stored record."""

    new: int = 0
    replaced: int = 0


class InsertBatch:
    """Buffers calls in a temporary file, and catalogue entries in memory, until `insert`."""

    def __init__(self, folder: Path, number: int = 0) -> None:
        self.ids: set[str] = set()
        self._path = folder / f"{number}{SUFFIX}"
        self.catalogue = CatalogueBatch(folder / f"{number}.catalogue{SUFFIX}")
        # True if the calls were loaded once already, into a database that has since been replaced.
        self.is_reload = False
        self._bytes = 0
        self._starts: list[datetime] = []
        # Calls whose end is only presumed are written last, since the real end may follow in this
        # batch.
        self._presumed: dict[str, CallRecord] = {}
        self._halves: list[CallRecord] = []
        self._mcp_calls: list[CallRecord] = []

    def remaining_capacity(self) -> int:
        """Return how many more calls fit before the batch should be inserted."""
        is_full = self._bytes >= _MAX_BYTES or self.catalogue.size >= MAX_CALLS
        return 0 if is_full else max(0, MAX_CALLS - len(self.ids))

    def extend(self, records: list[CallRecord]) -> None:
        """Add records that `lines.parse` has passed.

        Of two with one id the first is kept, unless its end was only presumed.
        """
        new = []
        for record in records:
            if record.outcome_rule in PRESUMED_RULES:
                if record.id not in self.ids:
                    self._presumed[record.id] = record
            elif self._presumed.pop(record.id, None) is not None or record.id not in self.ids:
                new.append(record)
            self.ids.add(record.id)
        self._write(new)

    def insert(
        self, database: DuckDBPyConnection, *, trust_start_times: bool, replace: bool = False
    ) -> InsertCounts:
        """Store the calls, in the caller's transaction.

        A call that is stored already stays as it is, unless `replace` is set or its end was only
        presumed. With `trust_start_times`, copies are only sought among calls of the same period.
        """
        self.catalogue.insert(database, trust_start_times=trust_start_times, replace=replace)
        if not self.ids:
            return InsertCounts()
        self._write(list(self._presumed.values()))
        path = glob.escape(str(self._path))
        # An answer that has been joined with its call is stored with that call's start.
        has_period = trust_start_times and not self._halves
        period = (min(self._starts), max(self._starts)) if has_period else None
        stored = schema.stored_ids(database, self.ids, period)
        replaced = removed = 0
        if stored:
            condition = _DIFFERS if replace else _IS_BETTER
            [(replaced,)] = database.execute(
                _FIND_REPLACEMENTS + condition, {"path": path}
            ).fetchall()
            database.execute(_REPLACE)
        if replaced or len(stored) < len(self.ids):
            now = schema.now()
            # The sequence follows the clock, so that it grows even if the store is deleted and made
            # anew.
            clock = int(now.replace(tzinfo=UTC).timestamp() * 1e6)
            sequence = max(schema.last_sequence(database) + 1, clock)
            if self.is_reload:
                # This is below every reader's cursor, so no running total counts the calls again.
                sequence = 1
            database.execute(
                "UPDATE last_load SET load_sequence = greatest(load_sequence, ?)", [sequence]
            )
            sql = _INSERT
            values = {"path": path, "sequence": sequence, "now": now}
            if stored:
                sql += f" WHERE id NOT IN {schema.ID_LIST}"
                values["ids"] = schema.as_json(stored)
            database.execute(sql, values)
            if halves := [half for half in self._halves if half.id not in stored]:
                removed = unanswered.pair_halves(database, halves)
            unanswered.release_withheld(database, sequence)
            if mcp_calls := [call for call in self._mcp_calls if call.id not in stored]:
                removed += mcp_duplicates.merge(database, mcp_calls)
        self._path.unlink()
        return InsertCounts(max(0, len(self.ids) - len(stored) - removed), replaced)

    def _write(self, records: list[CallRecord]) -> None:
        """Append records to the file, and note those that `insert` must pair or merge."""
        if records:
            with self._path.open("ab" if self._bytes else "wb") as file:
                self._bytes += file.write(_encode_lines(records))
            starts = [record.started_at for record in records]
            self._starts += min(starts), max(starts)
            of_servers = [record for record in records if record.mcp_server]
            self._mcp_calls += filter(mcp_duplicates.may_have_copy, of_servers)
            untimed = [record for record in records if record.duration_seconds is None]
            self._halves += filter(unanswered.is_half, untimed)
