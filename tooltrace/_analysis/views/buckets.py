"""Cuts a period into round lengths of time."""

from datetime import UTC, datetime
from math import ceil
from typing import Self

import msgspec

from tooltrace._store import Dialect

MAX_BUCKETS = 48
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_LENGTHS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 4, 6, 12)),
)


class Buckets(msgspec.Struct, frozen=True):
    origin: int  # in seconds since 1970
    seconds: int
    count: int

    @classmethod
    def covering(cls, first: datetime, last: datetime) -> Self:
        start, end = int(first.timestamp()), int(last.timestamp())
        least = (end - start + 1) / MAX_BUCKETS
        seconds = next((n for n in _LENGTHS if n >= least), ceil(least / _DAY) * _DAY)
        return cls(start // seconds * seconds, seconds, end // seconds - start // seconds + 1)

    def start_of(self, index: int) -> datetime:
        return datetime.fromtimestamp(self.origin + index * self.seconds, UTC)

    def sql(self, dialect: Dialect) -> str:
        """Return a call's bucket. A call that arrives after the cut was made joins the nearest."""
        index = dialect.bucket("started_at", self.seconds, self.origin)
        return f"least(greatest({index}, 0), {self.count - 1})"
