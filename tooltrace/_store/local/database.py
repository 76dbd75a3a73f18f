"""Opens a store's DuckDB file, for one session at a time across all processes and threads.

database/lock             held for the length of a session
database/queue            held by the reader that is next
database/calls.v1.duckdb  the database, under this name whatever its version
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
import filelock
from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError
from tooltrace._model import journal_format
from tooltrace._store.local import migrations, schema

FOLDER = "database"
LOCK_TIMEOUT_SECONDS = 120
_VERSIONED_NAME = re.compile(r"\.v([0-9]+)\.(?:duckdb|jsonl)$")
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "write_buffer_row_group_count": 1,
}


def exists(folder: Path) -> bool:
    """Say whether there is anything to read. A store of a newer release is refused, untouched."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the store {folder} is a file, and should be a folder")
    journal_format.read_manifest(folder)
    known = {FOLDER: migrations.VERSION, journal_format.JOURNAL_FOLDER: journal_format.FORMAT}
    versions = [
        (part, int(match[1]))
        for part in known
        if (folder / part).is_dir()
        for path in (folder / part).iterdir()
        if (match := _VERSIONED_NAME.search(path.name))
    ]
    for part, version in versions:
        if version > known[part]:
            raise migrations.too_new(part, folder, version, known[part])
    return bool(versions)


@contextmanager
def opened(folder: Path) -> Iterator[DuckDBPyConnection]:
    (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
    path = folder / FOLDER / "calls.v1.duckdb"
    # A lock object per session, so that threads exclude each other as processes do.
    lock = filelock.FileLock(folder / FOLDER / "lock", mode=0o600, thread_local=False)
    try:
        # Whoever waits holds the queue, so a busy reader cannot keep taking the lock back.
        queue = filelock.FileLock(folder / FOLDER / "queue", mode=0o600)
        with queue.acquire(timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.01):
            lock.acquire(timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.01)
    except filelock.Timeout:
        raise InputError(
            f"another reader has held the store {folder} for {LOCK_TIMEOUT_SECONDS} s"
        ) from None
    try:
        if not path.exists():
            _create(path)
        with closing(_connect(path)) as database:
            migrations.migrate(database, path.parent)
            yield database
    finally:
        lock.release()


@contextmanager
def little_memory(database: DuckDBPyConnection) -> Iterator[None]:
    """Keep DuckDB from caching all that is written. Queries may take more."""
    database.execute("SET memory_limit = '512MB'; SET threads = 2")
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # After a failed write, that failure is the one to show.
            database.execute("RESET memory_limit; RESET threads")


def empty() -> DuckDBPyConnection:
    """Return a database in memory, to stand for a store that does not exist."""
    return _connect(":memory:").execute(schema.CREATE)


def _create(path: Path) -> None:
    """The file appears whole, so that a reader killed here leaves no broken store."""
    draft = path.with_name("draft.duckdb")
    for stale in (draft, Path(f"{draft}.wal"), Path(f"{path}.wal")):
        stale.unlink(missing_ok=True)
    with closing(_connect(draft)) as database:
        migrations.create(database, path.parent)
        database.execute("CHECKPOINT")
    draft.chmod(0o600)
    draft.replace(path)


def _connect(path: Path | str) -> DuckDBPyConnection:
    return duckdb.connect(path, config=_SETTINGS).execute("SET enable_progress_bar = false")
