"""How long the local store keeps calls, counted from when they were loaded.

The store remembers the last period that was set, in a file of its own so that it outlasts a damaged
database. A reader that is given none follows it.
"""

import os
import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from duckdb import DuckDBPyConnection

from tooltrace._config.times import AmbiguousError, parse_duration
from tooltrace._errors import InputError
from tooltrace._files import write_atomically
from tooltrace._guard import warn_once
from tooltrace._store.local import clock_history, schema

FILE = "retention"
# A call that started within the period never expires, even if a wrong clock dated its load.
EXPIRED = "loaded_at < $cutoff AND started_at NOT BETWEEN $cutoff AND $now"
_VARIABLE = "TOOLTRACE_RETENTION"
_LONGEST = timedelta(days=1000 * 365)
# Earlier releases took these units, and "6m" may have been meant as months.
_SECONDS_OR_MINUTES = re.compile(r"[0-9.\s]+(?:s|m|ms)", re.IGNORECASE)
_ERASURES_PER_PERIOD = 30


class Period(NamedTuple):
    """A retention period, with the text that the user wrote for it."""

    text: str
    length: timedelta

    @property
    def slack(self) -> timedelta:
        """How late calls may expire. Erasing copies the database, so it is done only this often."""
        return min(self.length / _ERASURES_PER_PERIOD, timedelta(days=1))


_DEFAULT = Period("30d", timedelta(days=30))
_UNLIMITED = Period("ever", _LONGEST)


class WouldEraseError(InputError):
    """The period that was asked for is shorter than the age of some calls."""


def configured_period() -> Period | None:
    """Return the period in TOOLTRACE_RETENTION, if that is set."""
    text = os.environ.get(_VARIABLE, "").strip()
    return _parse(text, _VARIABLE) if text else None


def save_period(folder: Path, period: Period) -> None:
    """Save `period` as the store's retention."""
    if _saved_text(folder) != period.text:
        write_atomically(folder / FILE, f"{period.text}\n".encode())


def change_period(database: DuckDBPyConnection, folder: Path, given: Period) -> None:
    """Make `given` the store's period, unless that shortens it and would erase calls now."""
    try:
        before = _stored_period(database, folder)
    except InputError:
        before = _UNLIMITED
    if given.length < before.length:
        # With the slack, a busy store does not refuse again right after the `forget` named below.
        [(count,)] = database.execute(
            "SELECT count(*) FROM calls WHERE greatest(loaded_at, started_at) < ?",
            [schema.now() - given.length - given.slack],
        ).fetchall()
        if count:
            forget = ["forget", "--until", given.text, "--store", str(folder)]
            raise WouldEraseError(
                f"{_VARIABLE}={given.text} would erase {count:,} call{'s' * (count != 1)}, so "
                f"nothing was changed. Unset it, or first erase the calls older than that with: "
                f"tooltrace {shlex.join(forget)}"
            )
    save_period(folder, given)


def expiry_cutoff(database: DuckDBPyConnection, folder: Path) -> datetime | None:
    """Return the `$cutoff` for `EXPIRED` if calls should be erased now, or else None.

    This also records the clock's time, so call it before loading anything.
    """
    period = _stored_period(database, folder)
    if period is _UNLIMITED:
        text = _saved_text(folder)
        cause = "has been keeping calls for over 30 days"
        cause = f"was set to keep calls for {text}, which is ambiguous" if text else cause
        message = f"{folder} {cause}: set {_VARIABLE} once"
        warn_once(message, f"{message}, to say for how long. Until then none expires")
        return None
    try:
        cutoff = clock_history.safe_cutoff(database, folder, period.length, period.slack)
    except OSError as error:  # A store on a full disk must still be read.
        warn_once("clock", f"no call in {folder} expires for now: {error}")
        return None
    database.execute("DELETE FROM losses WHERE loaded_at < ?", [cutoff])
    [(expired_at,)] = database.execute("SELECT expired_at FROM upkeep").fetchall()
    now = schema.now()
    if expired_at is not None and expired_at <= now < expired_at + period.slack:
        return None
    sql = f"""SELECT 1 FROM calls WHERE {EXPIRED}
        UNION ALL SELECT 1 FROM turns WHERE {EXPIRED} LIMIT 1"""
    return cutoff if database.execute(sql, {"cutoff": cutoff, "now": now}).fetchall() else None


def _stored_period(database: DuckDBPyConnection, folder: Path) -> Period:
    """Return the store's period. It is unlimited if an earlier release left the period unclear."""
    if (text := _saved_text(folder)) is None:
        [(was_kept_longer,)] = database.execute("SELECT was_kept_longer FROM upkeep").fetchall()
        return _UNLIMITED if was_kept_longer else _DEFAULT
    if _SECONDS_OR_MINUTES.fullmatch(text):
        return _UNLIMITED
    try:
        return _parse(text, str(folder / FILE))
    except InputError as error:  # The default might erase what was to be kept.
        raise InputError(f"{error}: set {_VARIABLE} once to put that right") from None


def _saved_text(folder: Path) -> str | None:
    try:
        return (folder / FILE).read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return None


def _parse(text: str, source: str) -> Period:
    """Parse a period such as `30d`. An error names `source`, the variable or file that gave it."""
    try:
        if _SECONDS_OR_MINUTES.fullmatch(normalize("NFKC", text)):
            raise AmbiguousError("has an ambiguous unit")
        if not (length := parse_duration(text)):
            raise ValueError("is zero")
    except ValueError as error:
        cause = f", which {error}" if isinstance(error, AmbiguousError) else ""
        raise InputError(
            f"{source} must be a period in hours, days or weeks, such as 12h, 30d or 26w, "
            f"not {text[:80]!r}{cause}"
        ) from None
    return Period(text, min(length, _LONGEST))
