"""The local database's tables, and how records get into them."""

from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._record import DEFAULT_OBJECTIVE, CallRecord
from tooltrace._store.interface import FIELDS

# Part of the database's file name, so that a newer one is refused without being opened.
VERSION = 1

_TYPES = dict.fromkeys(FIELDS, "VARCHAR") | {
    "started_at": "TIMESTAMP",
    "duration_seconds": "DOUBLE",
    "invalid_fields": "VARCHAR[]",
    "attempts": "INTEGER",
    "cache_hit": "BOOLEAN",
    "arguments_complete": "BOOLEAN",
    "output_chars": "BIGINT",
    "cost": "DOUBLE",
    "objective": "DOUBLE",
}
_DEFAULTS = {
    "invalid_fields": "[]",
    "attempts": "1",
    "arguments_complete": "true",
    "objective": str(DEFAULT_OBJECTIVE),
    "attributes": "'{}'",
    "events": "'[]'",
}

# `calls` has no key: an index on ids would have to fit in memory, and would slow every load.
CREATE = f"""
CREATE TABLE calls (
    {", ".join(f'"{field}" {kind}' for field, kind in _TYPES.items())},
    load_sequence BIGINT, loaded_at TIMESTAMP
);
CREATE TABLE segments (name VARCHAR, loaded_bytes BIGINT);
CREATE TABLE open_calls (id VARCHAR, state VARCHAR);
CREATE TABLE losses (loaded_at TIMESTAMP, reported BIGINT, unexplained BIGINT, bad_lines BIGINT);
CREATE TABLE last_load AS SELECT CAST(0 AS BIGINT) AS load_sequence;
"""

_STRUCTURE = msgspec.json.encode([_TYPES]).decode()
_VALUES = ", ".join(
    f'coalesce("{field}", {_DEFAULTS[field]})' if field in _DEFAULTS else f'"{field}"'
    for field in FIELDS
)
_INSERT = f"""
INSERT INTO calls SELECT {_VALUES}, $sequence, $now
FROM (SELECT unnest(from_json($records, '{_STRUCTURE}'), max_depth := 2))
"""


def now() -> datetime:
    """The time as the tables hold it: naive UTC, because zoned columns would need pytz."""
    return datetime.now(UTC).replace(tzinfo=None)


def as_json(value: object) -> str:
    """Values are bound in bulk as JSON, which is far quicker than binding Python lists."""
    return msgspec.json.encode(value).decode()


def last_sequence(database: DuckDBPyConnection) -> int:
    return int(database.execute("FROM last_load").fetchall()[0][0])


def stored_ids(
    database: DuckDBPyConnection,
    ids: Iterable[str],
    started_between: tuple[datetime, datetime] | None = None,
) -> set[str]:
    """Return those of `ids` that are in `calls`. A time range spares reading every id."""
    sql = """SELECT id FROM calls WHERE id IN (SELECT unnest(from_json(?, '["VARCHAR"]')))"""
    values: list[object] = [as_json(list(ids))]
    if started_between is not None:
        sql += " AND started_at BETWEEN ? AND ?"
        values += [moment.replace(tzinfo=None) for moment in started_between]
    return {found for (found,) in database.execute(sql, values).fetchall()}


def insert(database: DuckDBPyConnection, records: list[CallRecord]) -> None:
    """Append checked records as one load, within the caller's transaction."""
    if not records:
        return
    loaded_at = now()
    # Following the clock keeps it growing even if the store is deleted and made anew.
    clock = int(loaded_at.replace(tzinfo=UTC).timestamp() * 1e6)
    sequence = max(last_sequence(database) + 1, clock)
    database.execute("UPDATE last_load SET load_sequence = ?", [sequence])
    database.execute(_INSERT, {"records": as_json(records), "sequence": sequence, "now": loaded_at})
