"""Says in one line why a local store cannot be used, and what to do about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tooltrace._errors import InputError
from tooltrace._store.local import database

# DuckDB's classes do not tell these apart, and differ between its releases.
_TOO_NEW = re.compile(r"(?i)newer (version of )?DuckDB|read a database file with .*version")
_DAMAGE = re.compile(
    r"(?i)corrupt|checksum|not a valid DuckDB|could not read (enough|all)|serializ|replaying WAL"
)


@contextmanager
def as_input_errors(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk or of DuckDB into a one-line InputError."""
    try:
        yield
    except duckdb.ProgrammingError:
        # This is a bug in tooltrace's SQL, and no fault of the store.
        raise
    except (OSError, duckdb.Error) as error:
        raise InputError(
            f"cannot use the store {folder}: {_describe_error(error, folder)}"
        ) from None


def _describe_error(error: Exception, folder: Path) -> str:
    """Return an error's first line, or advice if the database is too new or damaged."""
    text = str(error).replace(str(folder), "")
    if _TOO_NEW.search(text):
        return (
            f"a newer DuckDB than this one, {duckdb.__version__}, wrote its database. That is left "
            "untouched, and programs can still record: upgrade duckdb to read it"
        )
    if _DAMAGE.search(text):
        return (
            f"its database is damaged. Move {folder / database.FOLDER / database.FILE} aside, to "
            "another folder, and a new one will start from what is still in the journal"
        )
    return str(error).partition("\n")[0]
