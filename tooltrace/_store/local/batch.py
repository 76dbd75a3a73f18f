"""Calls on their way into the database.

They pass through a file, because that is DuckDB's only fast way in without Arrow or NumPy, and
because it keeps them out of memory.
"""

import glob
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._model.record import CallRecord
from tooltrace._store.local import schema

# Exactly one of DuckDB's row groups. Any other size is compressed again later, at twice the cost.
MAX_CALLS = 122_880
_MAX_BYTES = 512 * 2**20
SUFFIX = ".batch"
_encode_lines = msgspec.json.Encoder().encode_lines

_VALUES = ", ".join(
    f'coalesce("{field}", {schema.DEFAULTS.get(field, "NULL")}) AS "{field}"'
    for field in schema.TYPES
)
_INSERT = f"""
INSERT INTO calls BY NAME
SELECT {_VALUES}, $sequence AS load_sequence, $now AS loaded_at FROM read_json(
    $path, format = 'newline_delimited', compression = 'uncompressed', hive_partitioning = false,
    columns = {schema.TYPES}
)"""


class Batch:
    def __init__(self, folder: Path, number: int = 0) -> None:
        self.ids: set[str] = set()
        self._path = folder / f"{number}{SUFFIX}"
        # Its calls were loaded before, into a database that has since been replaced.
        self.is_reload = False
        self._bytes = 0
        self._starts: list[datetime] = []

    def room(self) -> int:
        """Return how many more calls it should take."""
        return max(0, MAX_CALLS - len(self.ids)) if self._bytes < _MAX_BYTES else 0

    def extend(self, records: list[CallRecord]) -> None:
        """Add records that `lines.parse` has passed. Of two with one id, the first is kept."""
        new = []
        for record in records:
            if record.id not in self.ids:
                self.ids.add(record.id)
                new.append(record)
        if new:
            with self._path.open("ab" if self._bytes else "wb") as file:
                self._bytes += file.write(_encode_lines(new))
            starts = [record.started_at for record in new]
            self._starts += min(starts), max(starts)

    def insert(self, database: DuckDBPyConnection, *, trust_start_times: bool) -> int:
        """Append the calls that are new, in the caller's transaction, and return their number.

        With `trust_start_times`, copies are only sought among calls of the same period.
        """
        if not self.ids:
            return 0
        period = (min(self._starts), max(self._starts)) if trust_start_times else None
        stored = schema.stored_ids(database, self.ids, period)
        if len(stored) < len(self.ids):
            now = schema.now()
            # Following the clock keeps it growing even if the store is deleted and made anew.
            clock = int(now.replace(tzinfo=UTC).timestamp() * 1e6)
            sequence = max(schema.last_sequence(database) + 1, clock)
            if self.is_reload:
                sequence = 1  # Behind the cursor of whoever has counted anything.
            database.execute(
                "UPDATE last_load SET load_sequence = greatest(load_sequence, ?)", [sequence]
            )
            sql = _INSERT
            values = {"path": glob.escape(str(self._path)), "sequence": sequence, "now": now}
            if stored:
                sql += f" WHERE id NOT IN {schema.ID_LIST}"
                values["ids"] = schema.as_json(stored)
            database.execute(sql, values)
        self._path.unlink()
        return len(self.ids) - len(stored)
