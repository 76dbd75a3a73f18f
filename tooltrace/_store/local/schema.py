"""The local database's tables."""

from collections.abc import Collection
from datetime import datetime

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._clock import utc_now
from tooltrace._model.catalogue import DefinitionRecord, TurnRecord
from tooltrace._model.record import DEFAULT_OBJECTIVE, FIELDS

_SQL_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    FIELDS["started_at"].type: "TIMESTAMP",
    tuple[str, ...]: "VARCHAR[]",
}
TYPES = {name: _SQL_TYPES.get(field.type, "VARCHAR") for name, field in FIELDS.items()}
DEFAULTS = {
    "invalid_fields": "[]",
    "attempts": "1",
    "arguments_complete": "true",
    "objective": str(DEFAULT_OBJECTIVE),
    "attributes": "'{}'",
    "events": "'[]'",
}
# Otherwise DuckDB spends a third of a load choosing a compression, and on ids that barely shrink.
_COMPRESSION = {
    **dict.fromkeys(
        ("id", "arguments_hash", "output_hash", "tool_call_id", "span_id"),
        "USING COMPRESSION uncompressed",
    ),
    **dict.fromkeys(("arguments", "output_preview"), "USING COMPRESSION zstd"),
}
COLUMNS = {name: f'"{name}" {TYPES[name]} {_COMPRESSION.get(name, "")}' for name in TYPES}

TURN_TYPES = dict.fromkeys(TurnRecord.__struct_fields__, "VARCHAR")
TURN_TYPES |= {"started_at": "TIMESTAMP", "is_listing": "BOOLEAN"}
TOOLSET_TYPES = {"id": "VARCHAR", "definition": "VARCHAR", "is_deferred": "BOOLEAN"}
DEFINITION_TYPES = dict.fromkeys(DefinitionRecord.__struct_fields__, "VARCHAR")
DEFINITION_TYPES |= {"chars": "BIGINT", "tokens": "BIGINT", "is_volatile": "BOOLEAN"}
CATALOGUE_TABLES = {
    "turns": TURN_TYPES | {"load_sequence": "BIGINT"},
    "toolsets": TOOLSET_TYPES,
    "definitions": DEFINITION_TYPES,
}
CREATE_CATALOGUE = ";".join(
    f"CREATE TABLE {table} ({', '.join(map(' '.join, types.items()))}, loaded_at TIMESTAMP)"
    for table, types in CATALOGUE_TABLES.items()
)

# One row. Version 1 did not store its retention, so `was_kept_longer` notes that a migrated store
# holds more than the default period, and must not start expiring calls.
CREATE_UPKEEP = """CREATE TABLE upkeep AS SELECT
    CAST(NULL AS TIMESTAMP) AS expired_at, CAST(NULL AS TIMESTAMP) AS forgotten_at,
    coalesce(max(loaded_at) > min(loaded_at) + INTERVAL 31 DAY, false) AS was_kept_longer
FROM calls"""
# This holds only keyed hashes. It is in the database, so that files are imported again if the
# database is lost.
CREATE_IMPORTED_FILES = "CREATE TABLE imported_files (id VARCHAR, state VARCHAR)"
# See `decisions`.
ADD_DECISIONS = """ALTER TABLE calls ADD COLUMN decision VARCHAR;
ALTER TABLE upkeep ADD COLUMN decided_by VARCHAR"""
# `calls` has no key: an index on ids would have to fit in memory, and would slow every load.
CREATE = f"""
CREATE TABLE calls ({", ".join(COLUMNS.values())}, load_sequence BIGINT, loaded_at TIMESTAMP);
CREATE TABLE segments (name VARCHAR, loaded_bytes BIGINT);
CREATE TABLE open_calls (id VARCHAR, state VARCHAR);
CREATE TABLE losses (loaded_at TIMESTAMP, reported BIGINT, unexplained BIGINT, bad_lines BIGINT);
CREATE TABLE last_load AS SELECT CAST(0 AS BIGINT) AS load_sequence;
{CREATE_CATALOGUE};
{CREATE_IMPORTED_FILES};
{CREATE_UPKEEP};
{ADD_DECISIONS}
"""
ID_LIST = """(SELECT unnest(from_json($ids, '["VARCHAR"]')))"""


def now() -> datetime:
    """Return the time as the tables hold it: naive UTC, since zoned columns would need pytz."""
    return utc_now().replace(tzinfo=None)


def as_json(value: object) -> str:
    """Encode a value as a JSON parameter, which DuckDB binds far quicker than a Python list."""
    return msgspec.json.encode(value).decode()


def last_sequence(database: DuckDBPyConnection) -> int:
    """Return the `load_sequence` of the latest load."""
    return int(database.execute("FROM last_load").fetchall()[0][0])


def stored_ids(
    database: DuckDBPyConnection,
    ids: Collection[str],
    period: tuple[datetime, datetime] | None = None,
) -> set[str]:
    """Return those of `ids` that are in `calls`. The period of their starts spares a full scan."""
    sql = "SELECT id FROM calls WHERE true"
    values: dict[str, object] = {}
    if period is not None:
        sql += " AND started_at BETWEEN $first AND $last"
        values = {"first": period[0].replace(tzinfo=None), "last": period[1].replace(tzinfo=None)}
    # Usually few stored calls are of that period, and fetching them beats sending the ids.
    rows = database.execute(f"{sql} LIMIT {len(ids)}", values).fetchall()
    if len(rows) == len(ids):
        values["ids"] = as_json(list(ids))
        rows = database.execute(f"{sql} AND id IN {ID_LIST}", values).fetchall()
    return {found for (found,) in rows if found in ids}


def delete_calls(database: DuckDBPyConnection, ids: Collection[str]) -> None:
    database.execute(f"DELETE FROM calls WHERE id IN {ID_LIST}", {"ids": as_json(list(ids))})


def replace_rows(database: DuckDBPyConnection, table: str, rows: str) -> None:
    """Replace all of a two-column table with the pairs in a JSON object."""
    database.execute(f"DELETE FROM {table}")
    database.execute(
        f"""INSERT INTO {table} SELECT unnest(
            map_entries(CAST(json(?) AS MAP(VARCHAR, VARCHAR))), max_depth := 2)""",
        [rows],
    )
