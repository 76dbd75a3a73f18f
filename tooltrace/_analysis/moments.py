"""Times as people type them. Text that could mean two things is refused."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from tooltrace._errors import InputError

# "15m", "24h", "7d", "all", an ISO date or time, or the Python values for those.
Moment = str | datetime | timedelta | None

# Both stores can hold any time between these.
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdwSHDW])")  # "M" could be months.
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DATE_AND_CLOCK = re.compile(r"(?:(\d{4}[-W\d]{3,6})[T _]\s*)?(.+)")
_TWO_CLOCKS = re.compile(r"(\d\d?)(?::?(\d\d))?(:\d\d)? ?- ?(\d\d?)(?::?(\d\d))?(:\d\d)?")
# "22:00-02:00" reads as a night, but nobody means "14:00-05:00" as one.
_LONGEST_NIGHT_MINUTES = 8 * 60
_REAL_OFFSET_HOURS = (-12, 14)


class _AmbiguousError(Exception):
    """Its text follows "<the option> <what was typed>"."""


def parse_moment(
    name: str, given: Moment, now: datetime, zone: tzinfo | None = None
) -> datetime | None:
    """Return the time in UTC, or None for no limit. `name` says whose value it is, in a refusal.

    A time without a zone is in `zone`, or else this machine's.
    """
    if given is None or str(given).strip().lower() == "all":
        return None
    try:
        if isinstance(given, timedelta):
            moment = now - given
        elif isinstance(given, datetime):
            moment = given.replace(tzinfo=given.tzinfo or zone)
        else:
            moment = _read(str(given).strip(), now, zone)
        return min(max(moment.astimezone(UTC), EARLIEST), LATEST)
    except _AmbiguousError as doubt:
        raise InputError(f"{name} {given!r} {doubt}") from None
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{name} must be an age (15m, 24h, 7d), a date or time (2026-03-01, "
            f"2026-03-01T14:30, 14:30) or 'all', not {given!r}"
        ) from None


def _read(text: str, now: datetime, zone: tzinfo | None) -> datetime:
    if age := _AGE.fullmatch(text):
        return now - timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2].lower()])
    # Findings write their times this way, so they can be pasted back.
    text = re.sub(r" ?(UTC|Z)$", "+00:00", text.upper())
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time(), zone)
    parts = _DATE_AND_CLOCK.fullmatch(text)
    if parts is None or not (parts[1] or ":" in text):
        raise ValueError(text)
    day, rest = parts.groups()
    if not text.startswith(f"{day}T"):
        _refuse_a_range(rest)
    # The board writes its times with the zone's short name, so they can be pasted back too.
    named = re.fullmatch(r"(.+) ([A-Z]{3,5})", rest)
    clock = _clock(named[1] if named else rest)
    if day:
        on = date.fromisoformat(day)
    else:
        on = now.astimezone(clock.tzinfo or zone).date()
        if datetime.combine(on, clock, clock.tzinfo or zone).astimezone(UTC) > now:
            on -= timedelta(days=1)
    moment = datetime.combine(on, clock)
    if clock.tzinfo and not named:
        return moment
    return _on_the_clock(moment, zone, named[2] if named else None)


def _refuse_a_range(text: str) -> None:
    """Python would read the second time of "09:00-11:00" as an offset from UTC."""
    if not (found := _TWO_CLOCKS.fullmatch(text)):
        return
    hour, minute, second, end_hour, end_minute, end_second = found.groups("")
    # As Python prints a time.
    if second and not end_second and int(end_hour) <= -_REAL_OFFSET_HOURS[0]:
        return
    minutes = (int(end_hour) - int(hour)) * 60 + int(end_minute or 0) - int(minute or 0)
    if minutes > 0 or minutes + 24 * 60 <= _LONGEST_NIGHT_MINUTES:
        raise _AmbiguousError(
            "looks like a range, but must be one time. Give the start and the end separately. "
            "For an offset from UTC, write it as in 2026-03-01T09:00-05:00"
        )


def _clock(text: str) -> time:
    clock = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", text))
    hours = (clock.utcoffset() or timedelta()) / timedelta(hours=1)
    if not _REAL_OFFSET_HOURS[0] <= hours <= _REAL_OFFSET_HOURS[1]:
        raise _AmbiguousError("ends in an offset from UTC that no place has. Give one time")
    return clock


def _on_the_clock(wall: datetime, zone: tzinfo | None, short_name: str | None) -> datetime:
    """Return the one moment at which the zone's clocks showed `wall`."""
    either = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    shown = [moment.astimezone(zone) for moment in sorted(either)]
    real = [moment for moment in shown if moment.replace(tzinfo=None) == wall]
    if wall.tzinfo is None and not real:
        raise _AmbiguousError("never happened, because the clocks went forward. Give another time")
    real = [moment for moment in real if short_name in (None, (moment.tzname() or "").upper())]
    if not real:
        raise _AmbiguousError("names another zone. Give its offset, as in 2026-03-01T09:00-05:00")
    if len(real) > 1:
        choices = " or ".join(moment.isoformat(timespec="seconds") for moment in real)
        raise _AmbiguousError(f"happened twice, because the clocks went back. Write {choices}")
    return real[0]
