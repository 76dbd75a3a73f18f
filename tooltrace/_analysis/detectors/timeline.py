"""Each tool's failures and durations over time, in one reading of the store."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.detectors.steps import Sums
from tooltrace._analysis.detectors.survey import Survey
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.sql import FAILED, within

BUCKETS = 100
# A cache hit is not the tool at work, and a failure is often quick or exactly a timeout.
WORKED = "outcome = 'ok' AND NOT coalesce(cache_hit, false) AND duration_seconds IS NOT NULL"
# Differences below this are noise, however many times over.
_SHORTEST_SECONDS = 0.001


class Bucket(NamedTuple):
    first_at: datetime
    # The model's retries are left out, since they fail together with the call they repeat.
    first_tries: Sums
    log_seconds: Sums


class Timeline(NamedTuple):
    width: timedelta
    # Only the buckets that have calls, in order.
    buckets: dict[ToolKey, list[Bucket]]


def timeline(survey: Survey) -> Timeline:
    first = min(row.first_call_at for row in survey.real_tools)
    span = max(row.last_call_at for row in survey.real_tools) - first
    width = max(span / BUCKETS, timedelta(microseconds=10))
    where, params = within(survey.scope)
    params |= {"width": width.total_seconds(), "origin": first.timestamp()}
    sql = f"""
        SELECT service, tool, min(started_at) AS first_at, count(failed), sum(failed),
            count(log_seconds), sum(log_seconds), sum(log_seconds * log_seconds)
        FROM (
            SELECT service, tool, started_at,
                {survey.session.dialect.bucket("started_at", "$width", "$origin")} AS bucket,
                CASE WHEN retry_of IS NOT NULL THEN NULL
                    WHEN outcome = 'ok' THEN 0 WHEN {FAILED} THEN 1 END AS failed,
                CASE WHEN {WORKED} THEN ln(duration_seconds + {_SHORTEST_SECONDS}) END
                    AS log_seconds
            FROM calls WHERE {where} AND outcome <> 'unknown_tool'
        ) AS measured GROUP BY service, tool, bucket ORDER BY first_at"""
    buckets = defaultdict(list)
    for service, tool, at, tries, failed, timed, logs, squares in survey.session.query(sql, params):
        buckets[service, tool].append(
            Bucket(at, Sums(tries, failed or 0), Sums(timed, logs or 0.0, squares or 0.0))
        )
    return Timeline(width, buckets)
