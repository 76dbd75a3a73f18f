"""Tracks the readers' clocks, so that no single wrong clock makes a call expire early.

A step is a change of more than `slack` between one read of the store and the next. It may be a
time in which nobody read the store, or a clock that is wrong. The reads between two steps are a
run. Each way of being wrong has its rule:

- Ahead when reading. A step forward counts towards a call's age only for a process that first
  reads a day or more after it. So a process never relies on a step that it has seen happen.
- Behind when loading. The step that ends a run never counts for the calls loaded in that run, if
  the clock had gone back before it, or if those calls' own start times do not bear the clock out.
- Ahead when loading. Load times that have stayed in the future for a whole period are moved back.

Two cases look exactly like a real pause, and calls then expire early: a clock that is still ahead
when a new process starts a day later, and a clock that was behind for both the program and the
reader without ever going back.
"""

from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from duckdb import DuckDBPyConnection

from tooltrace._files import write_atomically
from tooltrace._store.local import schema

FILE = "clock.json"
_TABLES = ("calls", "turns")
_CONFIRMED_AFTER = timedelta(days=1)
# A read is saved to the file only if the clock has moved by this share of the slack.
_RESOLUTION = 1 / 24
# When this process first read each store.
_first_reads: dict[Path, datetime] = {}


class ClockHistory(msgspec.Struct):
    """The contents of `clock.json`."""

    # The clock's time at the last saved read, and the latest time that any clock has shown.
    last_look: datetime
    highest: datetime
    # The calls that were loaded in the current run have a higher `load_sequence` than this.
    run_sequence: int
    # The start and end of each step forward in the last period.
    steps: list[tuple[datetime, datetime]] = []
    # Since when every read has been earlier than `highest`.
    behind_since: datetime | None = None


def safe_cutoff(
    database: DuckDBPyConnection, folder: Path, period: timedelta, slack: timedelta
) -> datetime:
    """Record the clock's time, and return the load time before which calls may expire.

    Call this before loading anything. `slack` is the largest change that is not a step.
    """
    now = schema.now()
    first_read = _first_reads[folder] = min(_first_reads.get(folder, now), now)
    saved = _read(folder)
    history = saved or _initial_history(database, now)
    if saved is None or abs(now - history.last_look) > slack * _RESOLUTION:
        _record_step(database, history, now, slack)
        _record_highest(database, history, now, period, slack)
        history.steps = [step for step in history.steps if now - period < step[1] <= now + slack]
        history.last_look = now
        write_atomically(folder / FILE, msgspec.json.encode(history))
    unconfirmed = (end - at for at, end in history.steps if end > first_read - _CONFIRMED_AFTER)
    return now - period - max([slack, *unconfirmed])


def _record_step(
    database: DuckDBPyConnection, history: ClockHistory, now: datetime, slack: timedelta
) -> None:
    """Record a step since the last read, if there was one.

    If the calls of the run before a forward step may have been loaded by a slow clock, their load
    times move forward by the step, so that it adds nothing to their age.
    """
    step = now - history.last_look
    if step > slack:
        history.steps.append((history.last_look, now))
        has_come_back = history.behind_since is not None and now + slack >= history.highest
        if has_come_back or not _agrees_with_starts(database, history.run_sequence, slack):
            for table in _TABLES:
                database.execute(
                    f"UPDATE {table} SET loaded_at = loaded_at + to_microseconds(?) "
                    "WHERE load_sequence > ?",
                    [step // timedelta(microseconds=1), history.run_sequence],
                )
    if abs(step) > slack:
        history.run_sequence = schema.last_sequence(database)


def _record_highest(
    database: DuckDBPyConnection,
    history: ClockHistory,
    now: datetime,
    period: timedelta,
    slack: timedelta,
) -> None:
    """Track the latest time that any clock has shown.

    Once the clock has been behind that time for a whole period, the time is taken to be wrong, and
    load times in the future are set to now.
    """
    if now + slack >= history.highest:
        history.highest, history.behind_since = max(history.highest, now), None
        return
    history.behind_since = min(history.behind_since or now, now)
    if now - history.behind_since >= period:
        for table in _TABLES:
            database.execute(f"UPDATE {table} SET loaded_at = $1 WHERE loaded_at > $1", [now])
        history.highest, history.behind_since = now, None


def _agrees_with_starts(database: DuckDBPyConnection, sequence: int, slack: timedelta) -> bool:
    """Say whether the newest call loaded since `sequence` was loaded about when it started."""
    [(loaded_at, started_at)] = database.execute(
        "SELECT max(loaded_at), max(started_at) FROM calls WHERE load_sequence > ?", [sequence]
    ).fetchall()
    return loaded_at is None or abs(loaded_at - started_at) <= slack


def _read(folder: Path) -> ClockHistory | None:
    try:
        return msgspec.json.decode((folder / FILE).read_bytes(), type=ClockHistory)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def _initial_history(database: DuckDBPyConnection, now: datetime) -> ClockHistory:
    """Return a history for a store that has none. Its latest load counts as a run of its own."""
    [(latest, highest, sequence)] = database.execute(
        "SELECT arg_max(loaded_at, load_sequence), max(loaded_at), max(load_sequence) FROM calls"
    ).fetchall()
    if latest is None:
        return ClockHistory(now, now, 0)
    behind_since = latest if latest < highest else None
    return ClockHistory(latest, highest, sequence - 1, behind_since=behind_since)
