"""Defines `Scope`, which says which calls a query is about."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Self

import msgspec

from tooltrace._analysis.moments import EARLIEST, LATEST, parse_moment
from tooltrace._analysis.moments import Moment as Moment
from tooltrace._errors import InputError

# {"release": "1.2", "host": ["a", "b"]}, or KEY=VALUE texts as on a command line.
Where = Mapping[str, object] | Iterable[str] | None
# Each key, with the values that it may have.
Conditions = tuple[tuple[str, tuple[str, ...]], ...]

# The fields that calls are filtered and grouped by. Any other key is an attribute's name.
SEGMENT_FIELDS = ("release", "model", "environment", "host", "agent", "mcp_server", "mcp_client")
DEFAULT_SINCE = "24h"


# A server must refuse a newer reader's filter that it does not know, and not ignore it.
class Scope(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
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
        start, end = parse_moment("since", since, now), parse_moment("until", until, now)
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
        return self.replace(until=min(self.until or LATEST, now + timedelta(microseconds=1)))

    def has_ended(self, now: datetime) -> bool:
        """Say whether the period lies in the past, and so tells nothing of the present."""
        return self.until is not None and self.until < now

    def previous(self) -> Self | None:
        """Return the period of the same length just before this one, if there is one."""
        if self.since is None:
            return None
        length = (self.until or datetime.now(UTC)) - self.since
        if length <= timedelta(0):
            return None
        return self.replace(since=max(self.since - length, EARLIEST), until=self.since)


def as_text(value: object) -> str:
    """Return a value as the stores compare it: text as it is, and the rest as in JSON."""
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else str(value)


def _parse_where(given: Where) -> Conditions:
    """Return the conditions in a mapping or in KEY=VALUE texts, or raise `InputError`."""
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
    """Split a KEY=VALUE text, and refuse other operators such as `!=`."""
    key, equals, value = str(text).partition("=")
    if not equals or key.endswith(("!", "<", ">")):
        raise InputError(f"where must be KEY=VALUE, such as release=1.4, not {text!r}")
    return key.strip(), value.strip()
