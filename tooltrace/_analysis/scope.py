"""Which calls a question is about."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Self

import msgspec

from tooltrace._errors import InputError

# "15m", "24h", "7d", "all", an ISO date or time, or the Python values for those.
Moment = str | datetime | timedelta | None

DEFAULT_SINCE = "24h"
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdwSHDW])")  # "M" could be months.
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
# Both stores can hold any time between these.
_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime(2200, 1, 1, tzinfo=UTC)


class Scope(msgspec.Struct, frozen=True, kw_only=True):
    """Calls that started at or after `since` and before `until`. None means no limit.

    `tool` may be `_unknown`, for all calls to names that do not exist.
    """

    since: datetime | None = None
    until: datetime | None = None
    service: str | None = None
    tool: str | None = None

    @classmethod
    def parse(
        cls,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        now: datetime | None = None,
    ) -> Self:
        """Return the scope that a user's options mean, or refuse them."""
        now = now or datetime.now(UTC)
        start, end = _parse_moment("since", since, now), _parse_moment("until", until, now)
        if start is not None and end is not None and start >= end:
            raise InputError(
                f"since ({start:%Y-%m-%d %H:%M:%S} UTC) must be before "
                f"until ({end:%Y-%m-%d %H:%M:%S} UTC)"
            )
        return cls(since=start, until=end, service=service, tool=tool)

    def replace(self, **changes: datetime | str | None) -> Self:
        return msgspec.structs.replace(self, **changes)

    def previous(self) -> Self | None:
        """Return the period of the same length just before this one, if there is one."""
        if self.since is None:
            return None
        length = (self.until or datetime.now(UTC)) - self.since
        if length <= timedelta(0):
            return None
        return self.replace(since=max(self.since - length, _EARLIEST), until=self.since)


def _parse_moment(name: str, given: Moment, now: datetime) -> datetime | None:
    if given is None or str(given).strip().lower() == "all":
        return None
    try:
        moment = now - given if isinstance(given, timedelta) else _read(str(given).strip(), now)
        # A time without a zone is local, as on the user's clock.
        return min(max(moment.astimezone(UTC), _EARLIEST), _LATEST)
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{name} must be an age (15m, 24h, 7d), a date or time (2026-03-01, "
            f"2026-03-01T14:30, 14:30) or 'all', not {given!r}"
        ) from None


def _read(text: str, now: datetime) -> datetime:
    if age := _AGE.fullmatch(text):
        return now - timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2].lower()])
    # Findings write their times this way, so they can be pasted back.
    text = re.sub(r" ?(UTC|Z)$", "+00:00", text.upper())
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if ":" not in text:
        raise ValueError(text)
    clock = time.fromisoformat(re.sub(r"^(\d):", r"0\1:", text))
    today = datetime.combine(now.astimezone(clock.tzinfo).date(), clock)
    return today if today.astimezone(UTC) <= now else today - timedelta(days=1)
