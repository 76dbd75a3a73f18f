"""Parses the start or end of a period, as given to a command, the board or `read()`."""

from datetime import UTC, datetime, timedelta, tzinfo

from tooltrace._config.times import AmbiguousError, parse_time
from tooltrace._errors import InputError

# An age, a date, a time or "all" as text, or the Python values for those.
Moment = str | datetime | timedelta | None

# Both stores can hold any time between these.
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)


def parse_moment(
    name: str, given: Moment, now: datetime, zone: tzinfo | None = None
) -> datetime | None:
    """Return the time in UTC, or None for no limit. `name` names the option in an error.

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
            moment = parse_time(str(given), now, zone)
        return min(max(moment.astimezone(UTC), EARLIEST), LATEST)
    except AmbiguousError as doubt:
        raise InputError(f"{name} {given!r} {doubt}") from None
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{name} must be an age (15m, 24h, 7 days), a date or time (2026-03-01, "
            f"2026-03-01T14:30, 14:30, yesterday) or 'all', not {given!r}"
        ) from None
