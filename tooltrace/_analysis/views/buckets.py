"""Cuts a period into buckets of a round length, such as 5 minutes, on the viewer's clock."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta, tzinfo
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


class TimeBuckets(msgspec.Struct, frozen=True):
    # Where each bucket starts and the last one ends, in seconds since 1970.
    edges: tuple[int, ...]
    # A bucket's length, unless the clocks change within it.
    seconds: int

    @classmethod
    def for_period(cls, first: datetime, last: datetime, zone: tzinfo = UTC) -> Self:
        """Return about `MAX_BUCKETS` buckets or fewer, which cover `first` to `last`."""
        start, end = int(first.timestamp()), int(last.timestamp())
        least = (end - start + 1) / MAX_BUCKETS
        seconds = next((n for n in _LENGTHS if n >= least), ceil(least / _DAY) * _DAY)
        offset = int((first.astimezone(zone).utcoffset() or timedelta()).total_seconds())
        origin = (start + offset) // seconds * seconds - offset
        steps = range(-1, MAX_BUCKETS + 3)
        if seconds <= _HOUR:
            edges = [origin + step * seconds for step in steps]
        else:
            # Adding to a time in a zone moves along its clock, so a day may have 23 or 25 hours.
            local = datetime.fromtimestamp(origin + offset, UTC).replace(tzinfo=zone)
            edges = sorted({int((local + timedelta(0, n * seconds)).timestamp()) for n in steps})
        inside = edges[bisect_right(edges, start) - 1 : bisect_right(edges, end) + 1]
        return cls(tuple(inside), seconds)

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    def start_of(self, index: int) -> datetime:
        return datetime.fromtimestamp(self.edges[index], UTC)

    def index_sql(self, dialect: Dialect) -> str:
        """Return the SQL for the index of a call's bucket.

        A call outside the buckets, such as one that arrived since they were made, joins the
        nearest.
        """

        def index_between(first: int, last: int) -> str:
            origin = self.edges[first] - first * self.seconds
            index = dialect.bucket("started_at", self.seconds, f"({origin})")
            return f"least(greatest({index}, {first}), {last})"

        # One division serves all the buckets up to the next one of another length.
        cases, first = [], 0
        for last, end in enumerate(self.edges[1:-1]):
            if end - self.edges[last] != self.seconds:
                cases.append(
                    f"WHEN {dialect.epoch('started_at')} < {end} THEN {index_between(first, last)}"
                )
                first = last + 1
        rest = index_between(first, self.count - 1)
        return f"CASE {' '.join(cases)} ELSE {rest} END" if cases else rest
