"""A tool's latest calls, one by one, and whether they still show a problem."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from math import log
from typing import NamedTuple

from tooltrace._analysis.confidence import chance_of_at_least
from tooltrace._analysis.detectors.survey import Survey, Wanted, calls_of
from tooltrace._analysis.health import ToolKey

TAIL_CALLS = 1_000
# A rare problem needs a longer tail, one that would hold this many cases of it.
_EXPECTED_HITS = 100
_LONGEST_TAIL = 50_000
# The logarithm of the odds that the calls must give for a problem to end, or to come back.
_DECISIVE = log(10_000)
# A tool that is down may still get a call through, so one success proves little.
_WORST_RATE = 0.9
_UNLIKELY = 0.001
# Something that happens now and then is ongoing until this many calls have passed without it.
QUIET_CALLS = 100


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

    def recovery(self, rate: float, usual: float) -> datetime | None:
        """Return when a problem that hit calls at `rate` ended, or None if it has not.

        Each call moves the odds between that rate and the usual one. Only decisive odds change the
        answer, so it does not flap, and no passing of time does.
        """
        if len(self.hits) >= 10:
            span = self.hits[-1].place - self.hits[0].place
            rate = max(rate, (len(self.hits) - 1) / span)
        return self._recovery(min(rate, _WORST_RATE), usual, Hit(0, self.first_at, self.first_at))

    def _recovery(self, rate: float, usual: float, start: Hit) -> datetime | None:
        good = max(min(usual, rate / 2), rate / 1000)
        for_hit, for_miss = log(rate / good), log((1 - rate) / (1 - good))
        odds, place, last_bad, is_over = _DECISIVE, start.place, start, False
        first_end = None
        hits = [hit for hit in self.hits if hit.place > start.place]
        for hit in hits:
            odds = max(odds + (hit.place - place - 1) * for_miss, 0)
            if odds == 0:
                is_over, first_end = True, first_end or last_bad
            odds, place = odds + for_hit, hit.place
            if odds >= _DECISIVE:
                odds, last_bad, is_over = _DECISIVE, hit, False
        if not is_over and odds + (self.calls - place) * for_miss > 0:
            return None
        since = first_end or last_bad
        left, calls = sum(hit.place > since.place for hit in hits), self.calls - since.place
        if left / calls < rate and chance_of_at_least(left, calls, max(usual, good)) < _UNLIKELY:
            # It only eased at first, so it is judged again at the rate that was left.
            return self._recovery(left / calls, usual, since)
        return last_bad.next_at


class Rates(NamedTuple):
    """How often calls show a problem while it lasts, and how often they may without it."""

    bad: float
    usual: float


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


def recoveries(
    survey: Survey,
    rates: Mapping[ToolKey, Rates],
    among: str,
    hit: str,
    wanted: Wanted | None = None,
) -> dict[ToolKey, datetime]:
    """Return when the problem ended, for each tool whose latest calls no longer show it."""
    by_length: defaultdict[int, dict[ToolKey, Mapping[str, object]]] = defaultdict(dict)
    for key, (bad, _) in rates.items():
        length = TAIL_CALLS if bad * TAIL_CALLS >= _EXPECTED_HITS else _LONGEST_TAIL
        by_length[length][key] = wanted[key] if wanted else {}
    return {
        key: ended
        for length, tools in by_length.items()
        for key, tail in tails(survey, tools, among, hit, length).items()
        if (ended := tail.recovery(*rates[key]))
    }


def gone_quiet(survey: Survey, last_seen: Mapping[ToolKey, datetime]) -> set[ToolKey]:
    """Return the tools that have had `QUIET_CALLS` calls since something last happened in them."""
    if not last_seen:
        return set()
    wanted = {key: {"seen_at": at} for key, at in last_seen.items()}
    source, params = calls_of(survey.session, survey.scope, wanted)
    sql = f"""
        SELECT service, tool FROM {source} AND started_at > seen_at
        GROUP BY service, tool HAVING count(*) >= {QUIET_CALLS}"""
    return {(service, tool) for service, tool in survey.session.query(sql, params)}
