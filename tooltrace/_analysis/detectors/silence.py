"""Finds services that have made no call for far longer than is usual at that time.

The usual pause comes from the same time of day on the last six days, and on the same weekday of the
last four weeks. So a night or a weekend is no silence, but a morning on which the service does not
start is one. In its first week a service is missed only if it stops while it is busy, and not from
Friday noon to the end of Sunday, UTC.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from operator import sub
from statistics import median_high

from tooltrace._analysis.coding_agents import is_coding_agent
from tooltrace._analysis.detectors.context import DetectorContext
from tooltrace._analysis.evidence import Silence, timestamp
from tooltrace._analysis.finding import ALL_TOOLS, Finding
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import is_within, scope_sql
from tooltrace._analysis.wording import duration, moment

# All times here are in seconds.
MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
SHORTEST_SILENCE = 5 * MINUTE
# A silence is this many times the longest pause that is usual then.
PAUSE_FACTOR = 4
# A service whose usual pauses are longer than this, such as a script, is too idle to be missed.
LONGEST_USUAL_PAUSE = 30 * MINUTE
# Earlier days are compared this far on either side, since clocks change and people come late.
MARGIN = HOUR + 15 * MINUTE
WEEKS_COMPARED = 4
# After this long a service is taken to be retired.
LONGEST_SILENCE = WEEK
_SCAN_STEP = 15 * MINUTE
# Filters on these fields are ignored, since a release, host or model stops calling whenever it is
# replaced.
_SHORT_LIVED = ("release", "host", "model")


class _PauseHistory:
    """A service's pauses of over a minute, from its first call to its last."""

    def __init__(self, first: float) -> None:
        self.first = first
        self.starts: list[float] = []
        self.ends: list[float] = []

    def longest_pause(self, since: float, until: float) -> float:
        """Return the whole length of the longest pause that reaches into this time."""
        places = range(bisect_right(self.ends, since), bisect_left(self.starts, until))
        return max([MINUTE, *(self.ends[place] - self.starts[place] for place in places)])

    def usual_pause(self, since: float, until: float, last: float) -> float | None:
        """Return the longest pause that is usual at this time, or None if that is not known."""

        def on_earlier(days: range) -> list[float]:
            """Return the longest pause at this time on each of these earlier days that has data."""
            return [
                self.longest_pause(since - n * DAY - MARGIN, until - n * DAY + MARGIN)
                for n in days
                if self.first <= since - n * DAY and until - n * DAY <= last
            ]

        daily, weekly = on_earlier(range(1, 7)), on_earlier(range(7, 7 * WEEKS_COMPARED + 1, 7))
        if weekly:
            # Medians, so that one earlier outage at this hour does not hide the next.
            return max(median_high(pauses) for pauses in (daily, weekly) if pauses)
        # In its first week, a service that does not start the day may be having a day off.
        return max(daily) if daily and since == last and not _may_be_weekend(since) else None


def find(context: DetectorContext) -> Iterator[Finding]:
    """Yield a `silence` finding for each service that has been quiet for unusually long."""
    if context.scope.tool not in (None, ALL_TOOLS):
        return
    now = min(context.scope.until or context.now, context.now).timestamp()
    kept = tuple(pair for pair in context.scope.where if pair[0] not in _SHORT_LIVED)
    scope = context.scope.replace(tool=None, where=kept, until=_utc(now))
    quiet = _last_calls(context, scope, now)
    for service, history in _read_histories(context, scope, quiet).items():
        last = quiet[service]
        if (usual := _exceeded_pause(history, last, now)) is None:
            continue
        yield Finding(
            kind="silence",
            severity="high",
            service=service,
            tool=ALL_TOOLS,
            summary=f"It has made no call for {duration(now - last)}, since {moment(_utc(last))}. "
            f"At that time of day and week its pauses usually last {duration(usual)} at most.",
            evidence=Silence(
                last_call_at=timestamp(_utc(last)),
                silent_seconds=now - last,
                usual_pause_seconds=usual,
            ),
            advice="Check that the service runs and gets requests. If it does, its calls are not "
            "reaching the store: run tooltrace doctor where it runs.",
        )


def _last_calls(context: DetectorContext, scope: Scope, now: float) -> dict[str, float]:
    """Return the latest call of each service that has made none in the last few minutes."""
    session = context.session
    where, params = scope_sql(session, scope.replace(since=_utc(now - LONGEST_SILENCE)))
    sql = f"SELECT service, max(started_at) FROM calls WHERE {where} GROUP BY service"
    last = {service: at.timestamp() for service, at in session.query(sql, params)}
    for call in context.running:
        service, started = call.started.service, call.started.started_at.timestamp()
        if service in last and started < now and is_within(session, scope, call.started):
            last[service] = max(last[service], started)
    return {
        service: at
        for service, at in last.items()
        if now - at >= SHORTEST_SILENCE and not is_coding_agent(service)
    }


def _read_histories(
    context: DetectorContext, scope: Scope, quiet: dict[str, float]
) -> dict[str, _PauseHistory]:
    """Return the pauses of each service in `quiet`, over the weeks before its last call."""
    if not quiet:
        return {}
    since = _utc(min(quiet.values()) - WEEKS_COMPARED * WEEK - DAY)
    where, params = scope_sql(context.session, scope.replace(since=since))
    dialect = context.session.dialect
    order = "OVER (PARTITION BY service ORDER BY first_at)"
    sql = f"""
        SELECT service, place, paused_at, first_at FROM (
            SELECT service, first_at, lag(last_at) {order} AS paused_at,
                row_number() {order} AS place
            FROM (
                SELECT service, {dialect.epoch("min(started_at)")} AS first_at,
                    {dialect.epoch("max(started_at)")} AS last_at
                FROM calls WHERE {where} AND service IN $services
                GROUP BY service, {dialect.bucket("started_at", MINUTE)}
            ) AS minutes
        ) AS paired WHERE place = 1 OR first_at - paused_at > {MINUTE} ORDER BY first_at"""
    histories = defaultdict(list)
    for service, *pause in context.session.query(sql, params | {"services": set(quiet)}):
        histories[service].append(pause)
    found = {}
    for service, ((_, _, first), *pauses) in histories.items():
        found[service] = history = _PauseHistory(first)
        history.starts = [start for _, start, _ in pauses]
        history.ends = [end for _, _, end in pauses]
    return found


def _exceeded_pause(history: _PauseHistory, last: float, now: float) -> float | None:
    """Return the usual pause that the silence since `last` far exceeds, or None.

    Each part of the silence is tried in turn, since it may begin at night and last into the day.
    """
    # A day that was already unusually quiet, such as a holiday, has longer pauses too.
    first = bisect_left(history.starts, last - HOUR)
    lately = max(map(sub, history.ends[first:], history.starts[first:]), default=0)
    if now - last < PAUSE_FACTOR * lately:
        return None
    for offset in range(0, int(now - last), _SCAN_STEP):
        since, length = last + offset, float(SHORTEST_SILENCE)
        while since + length <= now:
            usual = history.usual_pause(since, since + length, last)
            if usual is None or usual > LONGEST_USUAL_PAUSE:
                break
            if length >= PAUSE_FACTOR * usual:
                return usual
            length = PAUSE_FACTOR * usual
    return None


def _may_be_weekend(at: float) -> bool:
    """Say whether it is between Friday noon and the end of Sunday, in UTC."""
    time = _utc(at)
    return (time.weekday(), time.hour) >= (4, 12)


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
