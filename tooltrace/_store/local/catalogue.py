"""Stores and erases the catalogue: model turns, toolsets and tool definitions.

`interface` describes the tables. Erasing has two steps: a `mark_` function lists ids in a temporary
table, and then `copy_unmarked` or `delete_marked` acts on that list.
"""

import glob
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection
from msgspec.structs import astuple

from tooltrace._model.catalogue import CatalogueEntry, DefinitionRecord, ToolsetRecord, TurnRecord
from tooltrace._store.local import schema
from tooltrace._store.local.tombstones import Tombstones

# Each short-lived process may bring new versions, so only the latest keep their text.
_TEXTS_PER_TOOL, _TEXTS = 50, 20_000
# Two layers may report one turn this far apart.
_START_SLACK = timedelta(hours=1)
_encode_lines = msgspec.json.Encoder().encode_lines

_INSERT_TURNS = """INSERT INTO turns BY NAME
SELECT *, $now AS loaded_at, (FROM last_load) + 1 AS load_sequence FROM arrived
WHERE id NOT IN (SELECT id FROM turns WHERE started_at BETWEEN $first AND $last)"""
_INSERT_TOOLSETS = """INSERT INTO toolsets BY NAME
SELECT *, $now AS loaded_at FROM arrived WHERE id NOT IN (SELECT id FROM toolsets)"""
# One program may keep no content, and another with the same definition may.
_HAS_TEXT = "(description IS NOT NULL OR schema IS NOT NULL)"
_DELETE_TEXTLESS = f"""DELETE FROM definitions
WHERE NOT {_HAS_TEXT} AND id IN (SELECT id FROM arrived WHERE {_HAS_TEXT})"""
_INSERT_DEFINITIONS = """INSERT INTO definitions BY NAME
SELECT *, $now AS loaded_at FROM arrived WHERE id NOT IN (SELECT id FROM definitions)"""
_DROP_OLD_TEXTS = f"""UPDATE definitions SET description = NULL, schema = NULL WHERE id IN (
    SELECT id FROM definitions WHERE {_HAS_TEXT}
    QUALIFY row_number() OVER (ORDER BY loaded_at DESC, rowid DESC) > {_TEXTS}
        OR row_number() OVER (PARTITION BY tool, mcp_server ORDER BY loaded_at DESC, rowid DESC)
            > {_TEXTS_PER_TOOL})"""
_ERASED = "(SELECT id FROM erased_entries)"
_CREATE_ERASED = "CREATE TEMP TABLE IF NOT EXISTS erased_entries (id VARCHAR)"
# A condition on `turns`, and the values that it binds.
_Selection = tuple[str, dict[str, object]]


class CatalogueBatch:
    """Buffers catalogue entries until `insert`. Of two with one id, the first is kept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turns: dict[str, TurnRecord] = {}
        self._toolsets: dict[str, ToolsetRecord] = {}
        self._definitions: dict[str, DefinitionRecord] = {}
        self._toolsets_of_erased: set[str] = set()
        # This estimates the memory in use, in units of one turn.
        self.size = 0

    def add(self, entry: CatalogueEntry, tombstones: Tombstones | None = None) -> bool:
        """Take an entry that `lines.parse` has passed. Return False for a turn that was erased."""
        if isinstance(entry, TurnRecord):
            if tombstones and tombstones.blocks_turn(entry):
                self._toolsets_of_erased.add(entry.toolset)
                return False
            self.size += self._turns.setdefault(entry.id, entry) is entry
        elif isinstance(entry, ToolsetRecord):
            if self._toolsets.setdefault(entry.id, entry) is entry:
                self.size += 1 + (len(entry.definitions) + len(entry.deferred)) // 4
        elif _text_chars(entry) > _text_chars(self._definitions.get(entry.id)):
            self._definitions[entry.id] = entry
            self.size += 1 + _text_chars(entry) // 500
        return True

    def insert(
        self, database: DuckDBPyConnection, *, trust_start_times: bool, replace: bool
    ) -> None:
        """Store the entries that are new, in the caller's transaction."""
        for id in self.ids_only_of_erased_turns():
            self._toolsets.pop(id, None)
            self._definitions.pop(id, None)
        now = {"now": schema.now()}
        if turns := self._turns.values():
            first, last = datetime.min, datetime.max  # noqa: DTZ901 - the tables' times are naive
            if trust_start_times:
                starts = [turn.started_at.replace(tzinfo=None) for turn in turns]
                first, last = min(starts) - _START_SLACK, max(starts) + _START_SLACK
            self._stage(database, schema.TURN_TYPES, list(map(astuple, turns)))
            if replace:
                database.execute("DELETE FROM turns WHERE id IN (SELECT id FROM arrived)")
            database.execute(_INSERT_TURNS, now | {"first": first, "last": last})
        if members := [row for toolset in self._toolsets.values() for row in _member_rows(toolset)]:
            self._stage(database, schema.TOOLSET_TYPES, members)
            database.execute(_INSERT_TOOLSETS, now)
        if definitions := list(map(astuple, self._definitions.values())):
            self._stage(database, schema.DEFINITION_TYPES, definitions)
            database.execute(_DELETE_TEXTLESS)
            if database.execute(_INSERT_DEFINITIONS, now).fetchall()[0][0]:
                database.execute(_DROP_OLD_TEXTS)

    def ids_only_of_erased_turns(self) -> set[str]:
        """Return the ids of the toolsets and definitions that came only with erased turns."""
        if not self._toolsets_of_erased:
            return set()
        unwanted = self._toolsets_of_erased - {turn.toolset for turn in self._turns.values()}
        named: dict[bool, set[str]] = {True: set(), False: set()}
        for id, toolset in self._toolsets.items():
            named[id in unwanted].update(toolset.definitions, toolset.deferred)
        return unwanted | (named[True] - named[False])

    def _stage(
        self, database: DuckDBPyConnection, types: dict[str, str], rows: list[tuple[Any, ...]]
    ) -> None:
        """Put rows into the temporary table `arrived`, through a file as a batch of calls does."""
        self._path.write_bytes(_encode_lines([dict(zip(types, row, strict=True)) for row in rows]))
        database.execute(
            f"""CREATE OR REPLACE TEMP TABLE arrived AS FROM read_json(
                $path, format = 'newline_delimited', compression = 'uncompressed',
                hive_partitioning = false, columns = {types})""",
            {"path": glob.escape(str(self._path))},
        )
        self._path.unlink()


def mark_expired(database: DuckDBPyConnection, where: str, values: dict[str, object]) -> None:
    """Mark the turns that meet `where`, and the older toolsets and definitions left unused.

    Older means loaded before `values["cutoff"]`.
    """
    database.execute(f"{_CREATE_ERASED}; DELETE FROM erased_entries")
    database.execute(f"INSERT INTO erased_entries SELECT id FROM turns WHERE {where}", values)
    _mark_unreferenced(database, values["cutoff"])


def mark_forgotten(
    database: DuckDBPyConnection, inside: _Selection, matching: _Selection, tool: str | None
) -> None:
    """Mark the turns that meet either condition, and the definitions that no other turn names.

    `inside` selects the turns nested in erased calls, and `matching` those that meet the user's
    filters. With `tool`, the `matching` turns stay for the sake of the other tools, and only that
    tool's definitions are marked.
    """
    database.execute(f"{_CREATE_ERASED}; DELETE FROM erased_entries")
    for where, values in [inside] if tool else [inside, matching]:
        database.execute(f"INSERT INTO erased_entries SELECT id FROM turns WHERE {where}", values)
    _mark_unreferenced(database, datetime.max)  # noqa: DTZ901
    if tool:
        where, values = matching
        database.execute(
            f"""INSERT INTO erased_entries SELECT id FROM definitions
            WHERE tool = $erased_tool AND id NOT IN (SELECT definition FROM toolsets WHERE id IN (
                SELECT toolset FROM turns WHERE NOT coalesce({where}, false)))""",
            values | {"erased_tool": tool},
        )


def marked_ids(database: DuckDBPyConnection, table: str) -> set[str]:
    """Return the ids in one table that are marked for erasing."""
    database.execute(_CREATE_ERASED)
    rows = database.execute(f"SELECT id FROM {table} WHERE id IN {_ERASED}").fetchall()
    return {id for (id,) in rows}


def unmarked_ids(database: DuckDBPyConnection, ids: set[str]) -> set[str]:
    """Return those of `ids` that are stored, and are not marked for erasing."""
    stored = " UNION ALL ".join(f"SELECT id FROM {table}" for table in schema.CATALOGUE_TABLES)
    rows = database.execute(
        f"SELECT DISTINCT id FROM ({stored}) WHERE id IN {schema.ID_LIST} AND id NOT IN {_ERASED}",
        {"ids": schema.as_json(ids)},
    )
    return {id for (id,) in rows.fetchall()}


def copy_unmarked(database: DuckDBPyConnection, target: str) -> None:
    """Copy the entries that are not marked into the attached database `target`."""
    for table in schema.CATALOGUE_TABLES:
        database.execute(
            f"INSERT INTO {target}.{table} BY NAME FROM {table} WHERE id NOT IN {_ERASED}"
        )


def delete_marked(database: DuckDBPyConnection) -> None:
    for table in schema.CATALOGUE_TABLES:
        database.execute(f"DELETE FROM {table} WHERE id IN {_ERASED}")


def _mark_unreferenced(database: DuckDBPyConnection, loaded_before: object) -> None:
    """Mark the toolsets and definitions that no unmarked turn refers to."""
    named = {
        "toolsets": f"(SELECT toolset FROM turns WHERE id NOT IN {_ERASED})",
        "definitions": f"(SELECT definition FROM toolsets WHERE id NOT IN {_ERASED})",
    }
    for table, ids in named.items():
        database.execute(
            f"""INSERT INTO erased_entries
            SELECT DISTINCT id FROM {table} WHERE loaded_at < ? AND id NOT IN {ids}""",
            [loaded_before],
        )


def _member_rows(toolset: ToolsetRecord) -> list[tuple[str, str, bool]]:
    """Return a row of `toolsets` for each definition in a toolset."""
    members = dict.fromkeys(toolset.deferred, True) | dict.fromkeys(toolset.definitions, False)
    return [(toolset.id, *member) for member in members.items()]


def _text_chars(definition: DefinitionRecord | None) -> int:
    """Return the length of a definition's description and schema, or -1 for None."""
    if definition is None:
        return -1
    return len(definition.description or "") + len(definition.schema or "")
