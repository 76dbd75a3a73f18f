"""Each tool's failures and durations over time."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.detectors.steps import Sums
from tooltrace._analysis.detectors.survey import Survey, calls_of
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import FAILED, IS_INFERRED, within

# A cache hit is not the tool at work, and a failure is often quick or exactly a timeout.
WORKED = "outcome = 'ok' AND NOT coalesce(cache_hit, false) AND duration_seconds IS NOT NULL"
TICK = timedelta(microseconds=1)
# Differences below this are noise, however many times over.
SHORTEST_SECONDS = 0.001
LOG_SECONDS = f"ln(duration_seconds + {SHORTEST_SECONDS})"


class Grid(NamedTuple):
    since: datetime
    until: datetime
    width: timedelta


class Bucket(NamedTuple):
    first_at: datetime
    # The model's retries are left out, since they fail together with the call they repeat.
    first_tries: Sums
    log_seconds: Sums
    # Durations that are only upper bounds are compared with each other alone.
    log_bounds: Sums


def timelines(survey: Survey, grids: Mapping[ToolKey, Grid]) -> dict[ToolKey, list[Bucket]]:
    """Return each tool's buckets on its own grid, in order, without those that have no calls."""
    if not grids:
        return {}
    scope = survey.scope.replace(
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
        where, params = within(survey.session, scope)
        params |= {"tools": {tool for _, tool in grids}, **next(iter(wanted.values()))}
        source = f"calls WHERE {where} AND tool IN $tools"
        bucket = survey.session.dialect.bucket("started_at", "$width", "$origin")
    else:
        source, params = calls_of(survey.session, scope, wanted)
        source += " AND started_at >= grid_since AND started_at < grid_until"
        bucket = survey.session.dialect.bucket("started_at", "width", "origin")
    sql = f"""
        SELECT service, tool, min(started_at) AS first_at, count(failed), sum(failed),
            count(log_seconds), sum(log_seconds), sum(log_seconds * log_seconds),
            count(log_bound), sum(log_bound), sum(log_bound * log_bound)
        FROM (
            SELECT service, tool, started_at, {bucket} AS bucket,
                CASE WHEN retry_of IS NOT NULL THEN NULL
                    WHEN outcome = 'ok' THEN 0 WHEN {FAILED} THEN 1 END AS failed,
                CASE WHEN {WORKED} AND NOT {IS_INFERRED} THEN {LOG_SECONDS} END AS log_seconds,
                CASE WHEN {WORKED} AND {IS_INFERRED} THEN {LOG_SECONDS} END AS log_bound
            FROM {source} AND outcome <> 'unknown_tool'
        ) AS measured GROUP BY service, tool, bucket ORDER BY first_at"""
    buckets = defaultdict(list)
    for service, tool, at, *figures in survey.session.query(sql, params):
        sums = [figure or 0 for figure in figures]
        buckets[service, tool].append(
            Bucket(at, Sums(*sums[:2]), Sums(*sums[2:5]), Sums(*sums[5:]))
        )
    return {key: buckets[key] for key in grids}
