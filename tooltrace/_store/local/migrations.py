"""Brings a database that an earlier release wrote up to date, under the readers' lock.

Each step commits together with the version that it reaches, so a reader may be killed at any point.
The file keeps its name: an earlier reader that was waiting for the lock would take a missing file
for a new store, and load the journal into one that nobody else reads.
"""

from pathlib import Path

from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError
from tooltrace._store.dialect import DuckDBDialect
from tooltrace._store.expected import expected_sql
from tooltrace._store.local import schema


def _add_columns(*fields: str) -> str:
    return ";".join(f"ALTER TABLE calls ADD COLUMN {schema.COLUMNS[field]}" for field in fields)


# The SQL that reaches each version. A step that has been released is never changed.
STEPS = {
    2: _add_columns(
        *("model", "mcp_server", "mcp_client", "environment", "host"),
        *("output_tokens", "duration_inferred"),
    )
    + f";{schema.CREATE_UPKEEP}",
    3: _add_columns("expected", "idempotent", "uncorrected_verdict", "uncorrected_message")
    + f";{schema.ADD_DECISIONS}"
    + f";UPDATE calls SET expected = {expected_sql(DuckDBDialect())} WHERE outcome = 'error'"
    + f";{schema.CREATE_CATALOGUE};{schema.CREATE_IMPORTED_FILES}",
}
VERSION = max(STEPS)


def create(database: DuckDBPyConnection, folder: Path) -> None:
    """Create the tables of the current version in an empty database."""
    _apply(database, folder, VERSION, schema.CREATE)


def migrate(database: DuckDBPyConnection, folder: Path) -> None:
    """Apply the steps that the database lacks, or refuse one that is too new."""
    [(found,)] = database.execute(
        "SELECT coalesce(comment::INTEGER, 1) FROM duckdb_tables() WHERE table_name = 'calls'"
    ).fetchall()
    if found > VERSION:
        raise too_new_error("database", folder.parent, found, VERSION)
    for version in range(found + 1, VERSION + 1):
        _apply(database, folder, version, STEPS[version])


def too_new_error(part: str, store: Path, version: int, known: int) -> InputError:
    return InputError(
        f"the {part} in {store} has version {version}, and this release knows up to {known}: "
        "upgrade agent-tooltrace"
    )


def _apply(database: DuckDBPyConnection, folder: Path, version: int, sql: str) -> None:
    """Run `sql` and set the database's version, in one transaction."""
    # Every release reads versions from these names, and so refuses a newer store unopened.
    (folder / f"version.v{version}.duckdb").touch(mode=0o600)
    database.execute(f"BEGIN; {sql}; COMMENT ON TABLE calls IS '{version}'; COMMIT")
