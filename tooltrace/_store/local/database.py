"""Opens a store's DuckDB file, for one session at a time across all processes and threads.

database/lock             held for the length of a session
database/queue            held by the reader that is next
database/calls.v1.duckdb  the database, under this name whatever its version
database/draft.duckdb     the file that is about to take its place
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import duckdb
import filelock
from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._store.local import batch, inbox, migrations, schema

FOLDER = "database"
FILE = "calls.v1.duckdb"
_DRAFT = "draft.duckdb"
LOCK_TIMEOUT_SECONDS = 120
_VERSIONED_NAME = re.compile(r"\.v([0-9]+)\.(?:duckdb|jsonl)$")
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


class BusyError(InputError):
    """Another session has held the store for as long as this one would wait."""


def exists(folder: Path) -> bool:
    """Say whether the folder has anything to read, and refuse a store that cannot be used.

    A store that a newer release wrote is refused before any of its files is changed.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the store {folder} is a file, and should be a folder")
    if str(folder).encode(errors="replace").decode() != str(folder):
        shown = os.fsencode(folder).decode(errors="backslashreplace")
        raise InputError(
            f"DuckDB cannot open the store {shown}, whose path is not UTF-8: rename or move the "
            "folder, and its calls are kept"
        )
    if "?" in str(folder):
        raise InputError(
            f'DuckDB cannot open the store {folder}, whose path has a "?": rename or move the '
            "folder, and its calls are kept"
        )
    journal_format.read_manifest(folder)
    known = {
        FOLDER: migrations.VERSION,
        journal_format.JOURNAL_FOLDER: journal_format.SEGMENT_FORMAT,
        inbox.FOLDER: inbox.FORMAT,
    }
    versions = [
        (part, int(match[1]))
        for part in known
        if (folder / part).is_dir()
        for path in (folder / part).iterdir()
        if (match := _VERSIONED_NAME.search(path.name))
    ]
    for part, version in versions:
        if version > known[part]:
            raise migrations.too_new_error(part, folder, version, known[part])
    return bool(versions)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the store's lock, which admits one session at a time. Raise BusyError on a timeout."""
    (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
    # A lock object per session, so that threads exclude each other as processes do.
    lock = filelock.FileLock(folder / FOLDER / "lock", mode=0o600, thread_local=False)
    try:
        # Whoever waits holds the queue, so a busy reader cannot keep taking the lock back.
        queue = filelock.FileLock(folder / FOLDER / "queue", mode=0o600)
        with queue.acquire(timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.01):
            lock.acquire(timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.01)
    except filelock.Timeout:
        raise BusyError(
            f"another reader has held the store {folder} for {LOCK_TIMEOUT_SECONDS} s"
        ) from None
    try:
        yield
    finally:
        lock.release()


def connect(folder: Path) -> DuckDBPyConnection:
    """Open the database, made or migrated if need be. The caller holds the lock."""
    path = folder / FOLDER / FILE
    _remove_leftovers(path.parent)
    if not path.exists():
        _put_in_place(_create_draft(path.parent), path)
    with ExitStack() as on_failure:
        database = on_failure.enter_context(closing(_connect(path)))
        migrations.migrate(database, path.parent)
        on_failure.pop_all()
    return database


@contextmanager
def replace_database(database: DuckDBPyConnection, folder: Path) -> Iterator[str]:
    """Attach an empty database and yield its name. Afterwards, put it in place of the current one.

    The connection `database` is closed in either case. If the block fails, the current file stays.
    """
    try:
        with closing(database), limit_memory(database):
            draft = _create_draft(folder / FOLDER)
            quoted = str(draft).replace("'", "''")
            database.execute(f"ATTACH '{quoted}' AS draft")
            yield "draft"
            # Neither file may need its log once they have changed places.
            database.execute("CHECKPOINT draft; DETACH draft; CHECKPOINT")
        _put_in_place(draft, folder / FOLDER / FILE)
    finally:
        _remove_leftovers(folder / FOLDER)


@contextmanager
def limit_memory(database: DuckDBPyConnection) -> Iterator[None]:
    """Limit DuckDB's memory and threads during a write, or it would cache all that is written."""
    database.execute("SET memory_limit = '512MB'; SET threads = 2")
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # After a failed write, that failure is the one to show.
            database.execute("RESET memory_limit; RESET threads")


def in_memory() -> DuckDBPyConnection:
    """Return an empty database in memory, to stand for a store that does not exist."""
    return _connect(":memory:").execute(schema.CREATE)


def _create_draft(place: Path) -> Path:
    """Create an empty database under a temporary name, and return its path.

    A reader that is killed meanwhile then leaves no half-made database behind.
    """
    draft = place / _DRAFT
    with closing(_connect(draft)) as database:
        migrations.create(database, place)
        database.execute("CHECKPOINT")
    draft.chmod(0o600)
    return draft


def _put_in_place(draft: Path, path: Path) -> None:
    """Rename the draft to `path`, and delete the write-ahead log of the file that it replaces."""
    Path(f"{path}.wal").unlink(missing_ok=True)
    draft.replace(path)


def _remove_leftovers(place: Path) -> None:
    """Remove what a killed reader was working on: a draft, a batch, or rows that DuckDB spilled."""
    for path in list(place.iterdir()):
        if path.suffix == ".tmp" and path.is_dir():
            shutil.rmtree(path)
        elif path.name.startswith(_DRAFT) or path.suffix == batch.SUFFIX:
            path.unlink()


def _connect(path: Path | str) -> DuckDBPyConnection:
    database = duckdb.connect(str(path), config=_SETTINGS)
    with suppress(duckdb.CatalogException):  # It saves memory, in the releases that have it.
        database.execute("SET write_buffer_row_group_count = 1")
    return database.execute("SET enable_progress_bar = false")
