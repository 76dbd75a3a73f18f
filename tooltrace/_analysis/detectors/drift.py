"""Finds errors or latency that grew gradually over the last two weeks, whatever the period.

A ramp is fitted to the daily means by weighted least squares, and so is a sudden step. A drift is a
ramp that is large, is significant against the variance between days, and fits about as well as the
step or better.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import timedelta
from itertools import combinations
from math import log, sqrt
from typing import NamedTuple

from tooltrace._analysis.detectors.causes import (
    commonest_cause,
    sample_failures,
)
from tooltrace._analysis.detectors.change_points import Sums, has_odds_ratio
from tooltrace._analysis.detectors.context import DetectorContext, example_ids, wanted_tools
from tooltrace._analysis.detectors.episodes import ERROR_KINDS, MIN_FAILURES, ErrorKind
from tooltrace._analysis.detectors.regression import MIN_SLOWDOWN_SECONDS
from tooltrace._analysis.detectors.timeline import (
    JUST_UNDER,
    TICK,
    TimeGrid,
    TimelineBucket,
    read_timelines,
    seconds_from_log,
    timed_success_sql,
)
from tooltrace._analysis.evidence import ErrorDrift, LatencyDrift
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import scope_sql
from tooltrace._analysis.stats import normal_p_value
from tooltrace._analysis.wording import duration, percent

DAY = timedelta(days=1)
DAYS = 14
# The tool's first and last days with calls must be this far apart, and this many must have calls.
MIN_SPAN_DAYS = 7
MIN_DAYS = 6
# A rise that took fewer days than this is a step, and no drift.
MIN_RISE_DAYS = 4
# The first and the last days are compared this many together.
END_DAYS = 3
# Errors drifted if their odds grew by this factor and their rate by this much, and latency if
# its geometric mean grew by this factor.
ERROR_FACTOR = 2
ERROR_RISE = 0.01
LATENCY_FACTOR = 2
# The rises that are tried count as this many independent tests.
_COMPARISONS = 5
# A sudden rise must fit better than a slow one by this many variances to be preferred.
_STEP_MARGIN = 4
_CALLS_OF_A_BUSY_DAY = 1_000


class _GradualRise(NamedTuple):
    """A rise over so many days, with the sums of its first and its last `END_DAYS`."""

    days: int
    before: Sums
    after: Sums


def find(context: DetectorContext, tools: Collection[ToolKey] | None = None) -> Iterator[Finding]:
    """Yield the drifts of the given tools, or of all."""
    keys = list(context.tools if tools is None else tools)
    if not keys:
        return
    until = max(row.last_call_at for row in context.rows) + TICK
    grid = TimeGrid(until - DAYS * DAY, until, DAY)
    keys = _candidate_tools(context, keys, grid)
    failing: defaultdict[ErrorKind, dict[ToolKey, _GradualRise]] = defaultdict(dict)
    slower = {}
    for key, buckets in read_timelines(context, dict.fromkeys(keys, grid)).items():
        days = {(bucket.first_at - grid.since) // DAY: bucket for bucket in buckets}
        if found := _error_rise(context, days):
            failing[found[0]][key] = found[1]
        durations = {day: bucket.log_seconds for day, bucket in days.items()}
        if rise := _gradual_rise(context, durations, is_rate=False):
            slower[key] = rise
    last_days = context.for_period(until - END_DAYS * DAY, until)
    for kind, rises in failing.items():
        yield from _error_findings(last_days, kind, rises)
    yield from _latency_findings(last_days, slower)


def _candidate_tools(
    context: DetectorContext, keys: list[ToolKey], grid: TimeGrid
) -> list[ToolKey]:
    """Return the tools that may have drifted, so that two weeks are read only for those.

    A busy tool that does as well on the last day as on the first is left out.
    """
    for days in range(DAYS - MIN_SPAN_DAYS):
        first = TimeGrid(grid.since + days * DAY, grid.since + (days + 1) * DAY, DAY)
        where, params = scope_sql(
            context.session, context.scope.replace(since=first.since, until=first.until)
        )
        if context.session.query(f"SELECT 1 FROM calls WHERE {where} LIMIT 1", params):
            break
    else:
        return []
    last = grid._replace(since=grid.until - DAY)
    old, new = (read_timelines(context, dict.fromkeys(keys, day)) for day in (first, last))
    return [
        key
        for key in keys
        if not (old[key] and new[key] and _is_unchanged(old[key][0], new[key][0]))
    ]


def _is_unchanged(old: TimelineBucket, new: TimelineBucket) -> bool:
    """Say whether two days both have many calls, and differ by far less than a drift would."""
    if min(old.log_seconds.calls, new.log_seconds.calls) < _CALLS_OF_A_BUSY_DAY:
        return False
    rates = [(kind.sums(old), kind.sums(new)) for kind in ERROR_KINDS]
    return new.log_seconds.mean - old.log_seconds.mean < log(LATENCY_FACTOR) / 2 and all(
        before.calls
        and after.calls
        and after.mean - before.mean < max(ERROR_RISE, min(before.mean, 1 - before.mean) / 2) / 2
        for before, after in rates
    )


def _error_rise(
    context: DetectorContext, days: dict[int, TimelineBucket]
) -> tuple[ErrorKind, _GradualRise] | None:
    """Return the first kind of error that rose gradually, with its rise."""
    for kind in ERROR_KINDS:
        rates = {day: kind.sums(bucket) for day, bucket in days.items()}
        if rise := _gradual_rise(context, rates, is_rate=True):
            return kind, rise
    return None


def _gradual_rise(
    context: DetectorContext, days: dict[int, Sums], *, is_rate: bool
) -> _GradualRise | None:
    """Return the rise in daily values, if it is large, significant and not sudden."""
    days = {day: sums for day, sums in days.items() if sums.calls}
    if len(days) < MIN_DAYS or (span := max(days) - min(days)) < MIN_SPAN_DAYS:
        return None
    levels = list(days.values())
    before, after, whole = (
        _pool_sums(levels[:END_DAYS]),
        _pool_sums(levels[-END_DAYS:]),
        _pool_sums(levels),
    )
    if max(days) < DAYS - END_DAYS or not (_fails_more if is_rate else _is_slower)(after, before):
        return None
    fits = {pair: _explained_squares(days, *pair) for pair in combinations(days, 2)}
    slow = max(fit for (start, end), fit in fits.items() if end - start >= MIN_RISE_DAYS)
    # A step in the course of a day leaves that day at a level between the two.
    ordered = list(days)
    sudden = max(fits[pair] for gap in (1, 2) for pair in zip(ordered, ordered[gap:], strict=False))
    between_days = sum(sums.calls * (sums.mean - whole.mean) ** 2 for sums in levels)
    if is_rate:
        by_chance = whole.mean * (1 - whole.mean)
    else:
        by_chance = max(whole.variance - between_days / whole.calls, 1e-9)
    # Failures come in clusters and some days are harder, so days may differ by more than chance.
    variance = max(by_chance, (between_days - max(slow, sudden)) / (len(days) - 2))
    if sudden > slow + _STEP_MARGIN * variance:
        return None
    if not context.is_significant(normal_p_value(sqrt(slow / variance)) * _COMPARISONS):
        return None
    return _GradualRise(span + 1, before, after)


def _explained_squares(days: dict[int, Sums], start: int, end: int) -> float:
    """Return the sum of squares explained by a ramp from day `start` up to day `end`."""
    points = [(min(max(day, start), end), sums) for day, sums in days.items()]
    mean = sum(x * sums.calls for x, sums in points) / sum(sums.calls for _, sums in points)
    covariance = sum((x - mean) * sums.total for x, sums in points)
    return max(covariance, 0) ** 2 / sum((x - mean) ** 2 * sums.calls for x, sums in points)


def _pool_sums(levels: list[Sums]) -> Sums:
    """Return the sums of several days together."""
    return Sums._make(map(sum, zip(*levels, strict=True)))


def _fails_more(after: Sums, before: Sums) -> bool:
    """Say whether the failure rate rose by enough to count as a drift."""
    return (
        after.total >= MIN_FAILURES
        and after.mean - before.mean >= ERROR_RISE
        and has_odds_ratio(after, before, ERROR_FACTOR)
    )


def _is_slower(after: Sums, before: Sums) -> bool:
    """Say whether the durations grew by enough to count as a drift."""
    return (
        after.mean - before.mean >= log(LATENCY_FACTOR)
        and _geometric_mean(after) - _geometric_mean(before) >= MIN_SLOWDOWN_SECONDS
    )


def _geometric_mean(sums: Sums) -> float:
    """Return the geometric mean of some durations, from the sums of their logarithms."""
    return seconds_from_log(sums.mean)


def _error_findings(
    last_days: DetectorContext, kind: ErrorKind, rises: dict[ToolKey, _GradualRise]
) -> Iterator[Finding]:
    """Yield a `drift` finding for each rise in errors, unless few conversations had them."""
    wanted = wanted_tools(rises)
    latest = sample_failures(last_days, wanted, kind.sql)
    spreads = last_days.conversation_spread(wanted, kind.sql)
    for key, (days, before, after) in rises.items():
        if not latest[key] or spreads[key].effective_calls < MIN_FAILURES:
            continue
        cause = commonest_cause(latest[key])
        yield Finding(
            kind="drift",
            severity="medium",
            service=key[0],
            tool=key[1],
            summary=f"{kind.noun} have grown over {days} days, from {percent(before.mean)} of "
            f"first tries in the first {END_DAYS} days to {percent(after.mean)} in the last "
            f"{END_DAYS}. {cause.sentence()}",
            evidence=ErrorDrift(
                measure="errors",
                days=days,
                calls_before=before.calls,
                calls_after=after.calls,
                failure_rate_before=before.mean,
                failure_rate_after=after.mean,
                **cause.evidence(),
            ),
            advice=cause.advice(
                "Look for what grows with time: its load, its data, or a leak in the service "
                "behind it."
            ),
            examples=cause.examples,
            conversations=spreads[key].conversations,
        )


def _latency_findings(
    last_days: DetectorContext, rises: dict[ToolKey, _GradualRise]
) -> Iterator[Finding]:
    """Yield a `drift` finding for each rise in latency."""
    wanted = {
        key: {"slow_seconds": JUST_UNDER * _geometric_mean(rise.after)}
        for key, rise in rises.items()
    }
    ran = timed_success_sql(last_days.session)
    latest = last_days.latest_samples(wanted, f"{ran} AND duration_seconds >= slow_seconds")
    spreads = last_days.conversation_spread(wanted, ran)
    for key, (days, before, after) in rises.items():
        yield Finding(
            kind="drift",
            severity="medium",
            service=key[0],
            tool=key[1],
            summary=f"It has slowed down over {days} days: a call typically took "
            f"{duration(_geometric_mean(before))} in the first {END_DAYS} days, and "
            f"{duration(_geometric_mean(after))} in the last {END_DAYS}.",
            evidence=LatencyDrift(
                measure="latency",
                days=days,
                calls_before=before.calls,
                calls_after=after.calls,
                typical_seconds_before=_geometric_mean(before),
                typical_seconds_after=_geometric_mean(after),
            ),
            advice="Look for what grows with time: a table that lacks an index, a queue, a cache "
            "that is never cleared, or its load.",
            examples=example_ids(latest[key]),
            conversations=spreads[key].conversations,
        )
