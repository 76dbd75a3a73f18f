"""Which calls a question is about."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Self

import msgspec

from tooltrace._errors import InputError

# "15m", "24h", "7d", "all", an ISO date or time, or the Python values for those.
Moment = str | datetime | timedelta | None
# {"release": "1.2", "host": ["a", "b"]}, or KEY=VALUE texts as on a command line.
Where = Mapping[str, object] | Iterable[str] | None
# Each key, with the values that it may have.
Conditions = tuple[tuple[str, tuple[str, ...]], ...]

# The fields that calls are filtered and grouped by. Any other key is an attribute's name.
SEGMENT_FIELDS = ("release", "model", "environment", "host", "agent", "mcp_server", "mcp_client")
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
    where: Conditions = ()
    # Calls with any of these values of a field are left out.
    without: Conditions = ()

    @classmethod
    def parse(
        cls,
        *,
        since: Moment = DEFAULT_SINCE,
        until: Moment = None,
        service: str | None = None,
        tool: str | None = None,
        where: Where = None,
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
        return cls(since=start, until=end, service=service, tool=tool, where=_parse_where(where))

    def replace(self, **changes: datetime | str | Conditions | None) -> Self:
        return msgspec.structs.replace(self, **changes)

    def as_of(self, now: datetime | None) -> Self:
        """Return the scope without the calls that started after `now`, if that is given."""
        if now is None:
            return self
        return self.replace(until=min(self.until or _LATEST, now + timedelta(microseconds=1)))

    def previous(self) -> Self | None:
        """Return the period of the same length just before this one, if there is one."""
        if self.since is None:
            return None
        length = (self.until or datetime.now(UTC)) - self.since
        if length <= timedelta(0):
            return None
        return self.replace(since=max(self.since - length, _EARLIEST), until=self.since)


def as_text(value: object) -> str:
    """Return a value as the stores compare it: text as it is, and the rest as in JSON."""
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else str(value)


def _parse_where(given: Where) -> Conditions:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_split(text) for text in ([given] if isinstance(given, str) else given or ())]
    conditions: dict[str, tuple[str, ...]] = {}
    for key, value in pairs:
        values = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
        # An unset variable in a script must not widen what is read, or erased.
        if not key or not values or None in values or "" in values:
            raise InputError(f"where needs both a key and a value, not {key!r} and {value!r}")
        conditions[str(key)] = (*conditions.get(str(key), ()), *map(as_text, values))
    return tuple(conditions.items())


def _split(text: str) -> tuple[str, object]:
    key, equals, value = str(text).partition("=")
    if not equals or key.endswith(("!", "<", ">")):
        raise InputError(f"where must be KEY=VALUE, such as release=1.4, not {text!r}")
    return key.strip(), value.strip()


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
