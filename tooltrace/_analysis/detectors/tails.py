"""Reads the tail of a tool's calls: its latest, one by one, and which of them show a problem."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.detectors.change_points import Sums, rates_p_value
from tooltrace._analysis.detectors.context import DetectorContext, WantedTools
from tooltrace._analysis.health import ToolKey

TAIL_CALLS = 1_000
_MIN_RECENT_HITS = 5


class Hit(NamedTuple):
    """A call that shows the problem."""

    # From 1, for the oldest call of the tail.
    place: int
    at: datetime
    # When the call after it started.
    next_at: datetime | None


class Tail(NamedTuple):
    """A tool's latest calls: how many they are, when the oldest began, and the hits among them."""

    calls: int
    first_at: datetime
    hits: list[Hit]

    def since(self, start: datetime) -> "Tail":
        """Return the part of the tail that begins with its first hit at or after `start`."""
        hits = [hit for hit in self.hits if hit.at >= start]
        if start <= self.first_at or not hits:
            return self
        skipped = hits[0].place - 1
        moved = [hit._replace(place=hit.place - skipped) for hit in hits]
        return Tail(self.calls - skipped, hits[0].at, moved)


def read_tails(
    context: DetectorContext, wanted: WantedTools, among: str, hit: str, length: int = TAIL_CALLS
) -> dict[ToolKey, Tail]:
    """Return each tool's latest calls that meet `among`, and which of them meet `hit`."""
    # Few calls may meet `among`, so all recent calls are read.
    return read_tails_by_hit(context, wanted, among, [hit], length, context.recent_scope.since)[hit]


def read_tails_by_hit(
    context: DetectorContext,
    wanted: WantedTools,
    among: str,
    hits: Sequence[str],
    length: int = TAIL_CALLS,
    since: datetime | None = None,
) -> dict[str, dict[ToolKey, Tail]]:
    """Return the tails for several conditions that exclude each other, from one reading.

    It reads `length` calls of each tool, whether they meet `among` or not, and all after `since`.
    """
    found: dict[str, dict[ToolKey, Tail]] = {hit: {} for hit in hits}
    if not wanted:
        return found
    source, params = context.latest_calls_sql(wanted, length, since)
    order = "OVER (PARTITION BY service, tool ORDER BY started_at DESC, id DESC)"
    cases = " ".join(f"WHEN {hit} THEN {number}" for number, hit in enumerate(hits, 1))
    sql = f"""
        SELECT service, tool, recency, started_at, next_at, hit FROM (
            SELECT service, tool, started_at, CASE {cases} ELSE 0 END AS hit,
                row_number() {order} AS recency, lag(started_at) {order} AS next_at,
                sum(1) OVER (PARTITION BY service, tool) AS total
            FROM {source} AND {among}
        ) AS ranked
        WHERE recency <= {length:d} AND (hit > 0 OR recency = least(total, {length:d}))
        ORDER BY recency DESC"""
    for service, tool, recency, at, next_at, number in context.session.query(sql, params):
        if (service, tool) not in found[hits[0]]:
            for own in found.values():
                own[service, tool] = Tail(recency, at, [])
        if number:
            tail = found[hits[number - 1]][service, tool]
            tail.hits.append(Hit(tail.calls - recency + 1, at, next_at if recency > 1 else None))
    return found


class TailRise(NamedTuple):
    """A tail that ends in mostly hits, with its sums before and since their `start`."""

    tail: Tail
    start: datetime
    before: Sums
    since: Sums


def recent_rises(
    context: DetectorContext, wanted: WantedTools, among: str, hit: str
) -> dict[ToolKey, TailRise]:
    """Return the tools whose very latest calls are mostly hits, significantly more than before."""
    # A few calls are read first, so that the whole tail is seldom needed.
    preview = read_tails_by_hit(context, wanted, among, [hit], 4 * _MIN_RECENT_HITS)[hit]
    candidates = {
        key: wanted[key] for key, tail in preview.items() if tail.hits[_MIN_RECENT_HITS - 1 :]
    }
    found = {}
    for key, tail in read_tails(context, candidates, among, hit).items():
        # The rise starts at the hit from which the hits lead the other calls by most.
        lead, earlier = max(
            (2 * (len(tail.hits) - number) - (tail.calls - each.place + 1), number)
            for number, each in enumerate(tail.hits)
        )
        first = tail.hits[earlier]
        before = Sums(first.place - 1, earlier)
        since = Sums(tail.calls - before.calls, len(tail.hits) - earlier)
        p_value = rates_p_value(since, before)
        if lead >= _MIN_RECENT_HITS and context.is_significant(p_value, is_repeated=True):
            found[key] = TailRise(tail, first.at, before, since)
    return found
