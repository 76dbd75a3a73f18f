"""A tool's latest calls, one by one, and which of them show a problem."""

from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.detectors.steps import Sums, chance_of_rates
from tooltrace._analysis.detectors.survey import Survey, Wanted
from tooltrace._analysis.health import ToolKey

TAIL_CALLS = 1_000
_MIN_FRESH_HITS = 5


class Hit(NamedTuple):
    """A call that shows the problem."""

    # From 1, for the oldest call of the tail.
    place: int
    at: datetime
    # When the call after it started.
    next_at: datetime | None


class Tail(NamedTuple):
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

    def fresh_rise(self, survey: Survey) -> tuple[datetime, Sums, Sums] | None:
        """Return since when most calls have been hits, with the calls before and since.

        It is None unless the rate is credibly higher than before.
        """
        lead, earlier = max(
            (
                (2 * (len(self.hits) - number) - (self.calls - hit.place + 1), number)
                for number, hit in enumerate(self.hits)
            ),
            default=(0, 0),
        )
        if lead < _MIN_FRESH_HITS:
            return None
        first = self.hits[earlier]
        before = Sums(first.place - 1, earlier)
        since = Sums(self.calls - before.calls, len(self.hits) - earlier)
        is_credible = survey.is_credible(chance_of_rates(since, before), is_repeated=True)
        return (first.at, before, since) if is_credible else None


def tails(
    survey: Survey, wanted: Wanted, among: str, hit: str, length: int = TAIL_CALLS
) -> dict[ToolKey, Tail]:
    """Return each tool's latest calls that meet `among`, and which of them meet `hit`."""
    if not wanted:
        return {}
    source, params = survey.latest_calls(wanted, length)
    order = "OVER (PARTITION BY service, tool ORDER BY started_at DESC, id DESC)"
    sql = f"""
        SELECT service, tool, recency, started_at, next_at, is_hit FROM (
            SELECT service, tool, started_at, CASE WHEN {hit} THEN 1 ELSE 0 END AS is_hit,
                row_number() {order} AS recency, lag(started_at) {order} AS next_at,
                sum(1) OVER (PARTITION BY service, tool) AS total
            FROM {source} AND {among}
        ) AS ranked
        WHERE recency <= {length:d} AND (is_hit = 1 OR recency = least(total, {length:d}))
        ORDER BY recency DESC"""
    found: dict[ToolKey, Tail] = {}
    for service, tool, recency, at, next_at, is_hit in survey.session.query(sql, params):
        tail = found.setdefault((service, tool), Tail(recency, at, []))
        if is_hit:
            tail.hits.append(Hit(tail.calls - recency + 1, at, next_at if recency > 1 else None))
    return found
