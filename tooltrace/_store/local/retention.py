"""How long the local store keeps calls, counted from when they were loaded.

The store remembers the last period that was set, in a file of its own so that it outlasts a damaged
database. A reader that is given none follows it.
"""

import os
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from tooltrace._errors import InputError
from tooltrace._files import write_atomically
from tooltrace._guard import warn_once
from tooltrace._store.local import schema

FILE = "retention"
_VARIABLE = "TOOLTRACE_RETENTION"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LONGEST_SECONDS = 1000 * 365 * 86400
# Erasing copies the database, so it is done only this often in a period, or else daily.
_ERASURES_PER_PERIOD = 30


class Period(NamedTuple):
    text: str
    length: timedelta


_DEFAULT = Period("30d", timedelta(days=30))


def configured_period() -> Period | None:
    text = os.environ.get(_VARIABLE, "").strip()
    return _parse(text, _VARIABLE) if text else None


def due(database: DuckDBPyConnection, folder: Path, given: Period | None) -> datetime | None:
    """Put `given` into force. If calls are to expire now, return the time they came before."""
    [(expired_at, was_kept_longer)] = database.execute(
        "SELECT expired_at, was_kept_longer FROM upkeep"
    ).fetchall()
    before = remember(folder, given) or (None if was_kept_longer else _DEFAULT)
    if (period := given or before) is None:
        message = f"{folder} has been keeping calls for over 30 days: set {_VARIABLE} once"
        warn_once(message, f"{message}, to say for how long. Until then none expires")
        return None
    now = schema.now()
    cutoff = now - period.length
    database.execute("DELETE FROM losses WHERE loaded_at < ?", [cutoff])
    pause = min(period.length / _ERASURES_PER_PERIOD, timedelta(days=1))
    is_shorter = before is None or period.length < before.length
    if not is_shorter and expired_at is not None and expired_at <= now < expired_at + pause:
        return None
    sql = "SELECT count(*) FROM calls WHERE loaded_at < ?"
    [(count,)] = database.execute(sql, [cutoff]).fetchall()
    if is_shorter:
        change = f"{folder} now keeps calls for {period.text}"
        change += f" instead of {before.text}" if before else ""
        message = f"{change}, which erases {count:,} call{'s' * (count != 1)} now"
        warn_once(message, message)
    return cutoff if count else None


def remember(folder: Path, given: Period | None) -> Period | None:
    """Make the store keep to `given` from now on, and return the period that it had."""
    path = folder / FILE
    try:
        known = _parse(path.read_text("utf-8-sig", "replace").strip(), str(path))
    except FileNotFoundError:
        known = None
    except InputError as error:
        if given is None:  # The default might erase what was to be kept.
            raise InputError(f"{error}: set {_VARIABLE} once to put that right") from None
        known = None
    if given is not None and given != known:
        write_atomically(path, f"{given.text}\n".encode())
    return known


def _parse(text: str, source: str) -> Period:
    # Lower case only: "6M" may well mean months, and taking it for minutes would delete them.
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text)
    if match is None or not float(match[1]):
        raise InputError(
            f"{source} must be a period such as 90m, 12h, 30d or 8w, not {text[:80]!r}"
        )
    seconds = min(float(match[1]) * _SECONDS[match[2]], _LONGEST_SECONDS)
    return Period(text, timedelta(seconds=seconds))
