"""Reads each tool's failures and durations in buckets of time."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from math import exp
from typing import NamedTuple

from tooltrace._analysis.detectors.change_points import Sums
from tooltrace._analysis.detectors.context import DetectorContext, wanted_calls_sql
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import EXPECTED, FAILED, IS_INFERRED, scope_sql
from tooltrace._store import Session

# A progress message with one of these words says that the call waits, most likely for a person.
WAIT_WORDS = "(?i)wait|pending|approv|confirm|consent|sign.?off|human|等待|审批|批准|确认|人工"
TICK = timedelta(microseconds=1)
# Durations are compared by their logarithms. This is added first, so that a large ratio between two
# tiny durations does not count.
SHORTEST_SECONDS = 0.001
LOG_SECONDS = f"ln(duration_seconds + {SHORTEST_SECONDS})"
# Example calls are sought from this share of a typical duration, which may be approximate.
JUST_UNDER = 0.98


class TimeGrid(NamedTuple):
    """A period that is cut into buckets of one width."""

    since: datetime
    until: datetime
    width: timedelta


class TimelineBucket(NamedTuple):
    """A tool's failures and durations in one bucket. `first_at` is its first call's start."""

    first_at: datetime
    # The model's retries are left out, since they fail together with the call they repeat.
    unexpected: Sums
    expected: Sums
    log_seconds: Sums
    longest_seconds: float


def seconds_from_log(log_seconds: float) -> float:
    """Return the duration for a value of `LOG_SECONDS`. A mean gives the geometric mean."""
    return max(exp(log_seconds) - SHORTEST_SECONDS, 0)


def measured_duration_sql(session: Session) -> str:
    """Return the condition that a call's duration is known, and includes no wait for a person.

    A duration that was inferred from a conversation includes any wait for approval.
    """
    dialect = session.dialect
    said_so = dialect.literal(f'"progress"[^}}]*"message":"[^"]*(?:{WAIT_WORDS})')
    waited = f"CASE WHEN events = '[]' THEN false ELSE {dialect.matches('events', said_so)} END"
    return f"duration_seconds IS NOT NULL AND NOT {IS_INFERRED} AND NOT {waited}"


def timed_success_sql(session: Session) -> str:
    """Return the condition that a call's duration shows how fast the tool works."""
    # A cache hit is not the tool at work, and a failure is often quick or exactly a timeout.
    return f"outcome = 'ok' AND NOT coalesce(cache_hit, false) AND {measured_duration_sql(session)}"


def read_timelines(
    context: DetectorContext, grids: Mapping[ToolKey, TimeGrid]
) -> dict[ToolKey, list[TimelineBucket]]:
    """Return each tool's buckets on its own grid, in order, without those that have no calls."""
    if not grids:
        return {}
    scope = context.scope.replace(
        since=min(grid.since for grid in grids.values()),
        until=max(grid.until for grid in grids.values()),
    )
    wanted = {
        key: {
            "grid_since": grid.since,
            "grid_until": grid.until,
            "origin": grid.since.timestamp(),
            "width": max(grid.width, TICK).total_seconds(),
        }
        for key, grid in grids.items()
    }
    if len(set(grids.values())) == 1:
        # One grid needs no join, which halves the cost.
        where, params = scope_sql(context.session, scope)
        params |= {"tools": {tool for _, tool in grids}, **next(iter(wanted.values()))}
        source = f"calls WHERE {where} AND tool IN $tools"
        bucket = context.session.dialect.bucket("started_at", "$width", "$origin")
    else:
        source, params = wanted_calls_sql(context.session, scope, wanted)
        source += " AND started_at >= grid_since AND started_at < grid_until"
        bucket = context.session.dialect.bucket("started_at", "width", "origin")
    sql = f"""
        SELECT service, tool, min(started_at) AS first_at, count(failed), sum(failed),
            sum(CASE WHEN is_expected THEN failed END),
            count(log_seconds), sum(log_seconds), sum(log_seconds * log_seconds), max(log_seconds)
        FROM (
            SELECT service, tool, started_at, {bucket} AS bucket, {EXPECTED} AS is_expected,
                CASE WHEN retry_of IS NOT NULL THEN NULL
                    WHEN outcome = 'ok' THEN 0 WHEN {FAILED} THEN 1 END AS failed,
                CASE WHEN {timed_success_sql(context.session)} THEN {LOG_SECONDS} END AS log_seconds
            FROM {source} AND outcome <> 'unknown_tool'
        ) AS measured GROUP BY service, tool, bucket ORDER BY first_at"""
    buckets = defaultdict(list)
    for service, tool, at, *figures in context.session.query(sql, params):
        tries, failed, expected, timed, total, squares, longest = (n or 0 for n in figures)
        buckets[service, tool].append(
            TimelineBucket(
                at,
                Sums(tries, failed - expected),
                Sums(tries, expected),
                Sums(timed, total, squares),
                exp(longest) if timed else 0,
            )
        )
    return {key: buckets[key] for key in grids}
