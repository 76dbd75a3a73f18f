"""Decides whether a problem has ended, for every detector and for `watch`.

Only newer calls end a problem: a tool that is no longer called has not recovered. For a rate, the
method is a CUSUM of the log-likelihood ratio between the bad rate and the usual one. For a rare
event, such as a loop, enough calls must pass without it.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from math import log
from typing import NamedTuple

from tooltrace._analysis.detectors.context import DetectorContext, WantedTools, wanted_calls_sql
from tooltrace._analysis.detectors.tails import TAIL_CALLS, Hit, Tail, read_tails
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import UNEXPECTED, scope_sql
from tooltrace._analysis.stats import binomial_p_value
from tooltrace._model.record import DEFAULT_OBJECTIVE
from tooltrace._store import Session

# A rare problem needs a longer tail, one that would hold this many cases of it.
_EXPECTED_HITS = 100
_LONGEST_TAIL = 50_000
# The calls must give odds of 10,000 to 1 for a problem to end, or to come back.
_DECISIVE_LOG_ODDS = log(10_000)
# A tool that is down may still get a call through, so one success proves little.
_WORST_RATE = 0.9
_STILL_HIGH_ALPHA = 0.001
# Something that happens now and then is ongoing until this many calls have passed without it,
# and until this many more cases of it were due at its old rate.
QUIET_CALLS = 100
_MISSED_CASES = 10
# Bursts come and go, so those calls must also span this long. After far longer, a few will do.
_BURST_GAP = timedelta(hours=1)
_LONG_BURST_GAP = timedelta(hours=12)


class Rates(NamedTuple):
    """How often calls show a problem while it lasts, and how often they may without it."""

    bad: float
    usual: float

    def clamp(self) -> "Rates":
        """Return rates that are far enough from 0, 1 and each other to give finite odds."""
        bad = min(self.bad, _WORST_RATE)
        return Rates(bad, max(min(self.usual, bad / 2), bad / 1000))

    def log_odds(self) -> tuple[float, float]:
        """Return how much a bad call, and a good one, add to the odds that the problem goes on."""
        bad, usual = self.clamp()
        return log(bad / usual), log((1 - bad) / (1 - usual))


def recovery_times(
    context: DetectorContext,
    rates: Mapping[ToolKey, Rates],
    among: str,
    hit: str,
    wanted: WantedTools | None = None,
) -> dict[ToolKey, datetime]:
    """Return when the problem ended, for each tool whose latest calls no longer show it."""
    by_length: defaultdict[int, dict[ToolKey, Mapping[str, object]]] = defaultdict(dict)
    for key, (bad, _) in rates.items():
        length = TAIL_CALLS if bad * TAIL_CALLS >= _EXPECTED_HITS else _LONGEST_TAIL
        by_length[length][key] = wanted[key] if wanted else {}
    return {
        key: ended
        for length, tools in by_length.items()
        for key, tail in read_tails(context, tools, among, hit, length).items()
        if (ended := recovery_time(tail, rates[key]))
    }


def recovery_time(tail: Tail, rates: Rates) -> datetime | None:
    """Return when the problem in a tail's calls ended, or None if it has not.

    Each call moves the log odds between the two rates. The answer changes only when they have moved
    by `_DECISIVE_LOG_ODDS`, so it does not flap.
    """
    if len(tail.hits) >= 10:
        span = tail.hits[-1].place - tail.hits[0].place
        rates = rates._replace(bad=max(rates.bad, (len(tail.hits) - 1) / span))
    return _recovery_time_after(Hit(0, tail.first_at, tail.first_at), tail, rates)


def _recovery_time_after(start: Hit, tail: Tail, rates: Rates) -> datetime | None:
    """Run the CUSUM over the calls after `start`, and return when the problem ended, or None."""
    for_hit, for_miss = rates.log_odds()
    odds, place, last_bad, is_over = _DECISIVE_LOG_ODDS, start.place, start, False
    first_end = None
    hits = [hit for hit in tail.hits if hit.place > start.place]
    for hit in hits:
        odds = max(odds + (hit.place - place - 1) * for_miss, 0)
        if odds == 0:
            is_over, first_end = True, first_end or last_bad
        odds, place = odds + for_hit, hit.place
        if odds >= _DECISIVE_LOG_ODDS:
            odds, last_bad, is_over = _DECISIVE_LOG_ODDS, hit, False
    if not is_over and odds + (tail.calls - place) * for_miss > 0:
        return None
    since, (bad, good) = first_end or last_bad, rates.clamp()
    left, calls = sum(hit.place > since.place for hit in hits), tail.calls - since.place
    if (
        left / calls < bad
        and binomial_p_value(left, calls, max(rates.usual, good)) < _STILL_HIGH_ALPHA
    ):
        # The problem only eased at first, so judge it again at its new, lower rate.
        return _recovery_time_after(since, tail, rates._replace(bad=left / calls))
    return last_bad.next_at


def has_recovered(session: Session, later: Scope, failure_rate: float | None, usual: float) -> bool:
    """Say whether the calls in `later` show that a problem with this failure rate has ended.

    This is a sequential probability ratio test against the failure rate `usual`. A problem that had
    no `failure_rate` ends with as many successes as an outage would.
    """
    where, params = scope_sql(session, later)
    sql = f"""
        SELECT count(*) FILTER (WHERE outcome = 'ok'), count(*) FILTER (WHERE {UNEXPECTED})
        FROM calls WHERE {where}"""
    [(succeeded, failed)] = session.query(sql, params)
    for_hit, for_miss = Rates(failure_rate or 1, usual).log_odds()
    return bool(
        succeeded * for_miss + (failed * for_hit if failure_rate else 0) <= -_DECISIVE_LOG_ODDS
    )


def tools_without_recurrence(
    context: DetectorContext, last_seen: Mapping[ToolKey, datetime]
) -> set[ToolKey]:
    """Return the tools that have had `QUIET_CALLS` calls since their problem was last seen."""
    wanted = {key: {"seen_at": at} for key, at in last_seen.items()}
    if not wanted:
        return set()
    scope = context.scope.replace(since=min(last_seen.values()))
    source, params = wanted_calls_sql(context.session, scope, wanted)
    sql = f"""
        SELECT service, tool FROM {source} AND started_at > seen_at
        GROUP BY service, tool HAVING count(*) >= {QUIET_CALLS}"""
    return {(service, tool) for service, tool in context.session.query(sql, params)}


def tools_past_bursts(
    context: DetectorContext, last_seen: Mapping[ToolKey, datetime]
) -> set[ToolKey]:
    """Return the tools that have worked for long enough since their last burst of failures."""
    calm = {
        key: context.tools[key].last_call_at - at
        for key, at in last_seen.items()
        if key in context.tools
    }
    return tools_without_recurrence(
        context, {key: last_seen[key] for key in calm if calm[key] >= _BURST_GAP}
    ) | {
        key
        for key in calm
        if calm[key] >= _LONG_BURST_GAP and works_again(context, key[0], last_seen[key], key[1])
    }


def has_stopped(
    context: DetectorContext, service: str, first: datetime, last: datetime, cases: int
) -> bool:
    """Say whether a problem that came `cases` times from `first` to `last` has stopped.

    It has once the service has made so many calls that several more cases were due.
    """
    scope = context.scope.replace(since=first, service=service, tool=None)
    until_last, later = calls_before_and_after(context.session, scope, last)
    return later >= max(QUIET_CALLS, _MISSED_CASES * until_last / cases)


def calls_before_and_after(session: Session, scope: Scope, at: datetime) -> tuple[int, int]:
    """Return how many of the scope's calls started up to a time, and how many after it."""
    where, params = scope_sql(session, scope)
    sql = f"SELECT count(*), count(*) FILTER (WHERE started_at > $last) FROM calls WHERE {where}"
    [(calls, later)] = session.query(sql, params | {"last": at})
    return calls - later, later


def works_again(
    context: DetectorContext, service: str, since: datetime, tool: str | None = None
) -> bool:
    """Say whether the calls from this time on end an outage of a service, or of one tool."""
    later = context.scope.replace(since=since, service=service, tool=tool)
    return has_recovered(context.session, later, None, 1 - DEFAULT_OBJECTIVE)


def is_withdrawn(tail: Tail) -> bool:
    """Say whether a tail's hits have stopped for far longer than any earlier gap between them.

    With one release's calls as the hits, this says that the release no longer runs.
    """
    places = [hit.place for hit in tail.hits]
    if len(places) < 2:
        return not places
    gaps = [later - earlier for earlier, later in pairwise(places)]
    return tail.calls - places[-1] > max(2 * max(gaps), _MISSED_CASES * sum(gaps) / len(gaps))
