"""Gathers the figures, findings and charts of the Overview page."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import NamedTuple

import msgspec

from tooltrace._analysis.assessment import with_statuses
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.findings import findings
from tooltrace._analysis.health import ToolHealth, ToolKey, judged_calls, measure
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import IS_TIMED, TOOL_ROW, scope_sql
from tooltrace._analysis.stats import ratio
from tooltrace._analysis.views.buckets import TimeBuckets
from tooltrace._analysis.views.series import Values, outcome_series, success_series
from tooltrace._analysis.views.silence import VanishedTool, vanished_tools
from tooltrace._model.record import FAILURES, UNKNOWN_TOOL, Outcome
from tooltrace._store import Session

_MAX_TREND_POINTS = 25


class TrendPoint(NamedTuple):
    """One bar of the small chart in a tool's row."""

    calls: int
    # The failures that were not expected, and those that were.
    failures: int
    expected_errors: int


class Overview(msgspec.Struct, frozen=True, kw_only=True):
    rows: list[ToolHealth]
    vanished: list[VanishedTool]
    findings: list[Finding]
    calls: int
    # The failures that were not expected, and those that were.
    failures: int
    expected_errors: int
    tools: int
    success_rate: float | None
    trends: dict[ToolKey, list[TrendPoint]]
    buckets: TimeBuckets
    outcomes: dict[str, Values]
    success_rates: Values
    p95_seconds: Values


def overview(
    session: Session,
    scope: Scope,
    on_figures: Callable[[list[ToolHealth]], None] = lambda rows: None,
    *,
    zone: tzinfo = UTC,
) -> Overview | None:
    """Return the Overview page's data, or None if the scope has no calls.

    `on_figures` gets the rows early, before the slower search for findings gives them a status.
    """
    if not (rows := measure(session, scope)):
        return None
    on_figures(rows)
    found = findings(session, scope, rows=rows)
    rows = with_statuses(session, scope, rows, found)
    buckets = TimeBuckets.for_period(
        min(row.first_call_at for row in rows), max(row.last_call_at for row in rows), zone
    )
    where, params = scope_sql(session, scope)
    bucket = buckets.index_sql(session.dialect)
    counts = session.query(
        f"""SELECT service, {TOOL_ROW} AS tool_row, {bucket} AS bucket, outcome, expected, count(*)
        FROM calls WHERE {where} GROUP BY service, tool_row, bucket, outcome, expected""",
        params,
    )
    p95: dict[int, float | None] = dict(
        session.query(
            f"""SELECT {bucket} AS bucket, {session.dialect.quantile("duration_seconds", 0.95)}
            FROM calls WHERE {where} AND {IS_TIMED} GROUP BY bucket""",
            params,
        )
    )
    outcomes = outcome_series(buckets, (count[2:] for count in counts))
    succeeded, trials = sum(row.outcomes[Outcome.OK] for row in rows), sum(map(judged_calls, rows))
    expected = sum(row.expected_errors for row in rows)
    return Overview(
        rows=rows,
        vanished=vanished_tools(session, scope, rows),
        findings=found,
        calls=sum(row.calls for row in rows),
        failures=trials - succeeded - expected,
        expected_errors=expected,
        tools=sum(row.tool != UNKNOWN_TOOL for row in rows),
        success_rate=ratio(succeeded, trials),
        trends=_trends(buckets, counts),
        buckets=buckets,
        outcomes=outcomes,
        success_rates=success_series(outcomes),
        p95_seconds=[p95.get(index) for index in range(buckets.count)],
    )


def _trends(
    buckets: TimeBuckets, counts: list[tuple[str, str, int, str, bool | None, int]]
) -> dict[ToolKey, list[TrendPoint]]:
    """Return each tool's small chart, merging neighbouring buckets so that it has few bars."""
    merged = -(-buckets.count // _MAX_TREND_POINTS)
    calls: defaultdict[ToolKey, Counter[int]] = defaultdict(Counter)
    failed: defaultdict[ToolKey, Counter[int]] = defaultdict(Counter)
    expected: defaultdict[ToolKey, Counter[int]] = defaultdict(Counter)
    for service, tool, bucket, outcome, is_expected, count in counts:
        calls[service, tool][bucket // merged] += count
        if outcome in FAILURES:
            (expected if is_expected else failed)[service, tool][bucket // merged] += count
    points = range(-(-buckets.count // merged))
    return {
        key: [TrendPoint(calls[key][n], failed[key][n], expected[key][n]) for n in points]
        for key in calls
    }
