"""Gathers the figures, findings, errors and charts of the Tool page."""

from datetime import UTC, tzinfo
from typing import NamedTuple

import msgspec

from tooltrace._analysis import arguments
from tooltrace._analysis.assessment import assess, with_statuses
from tooltrace._analysis.changes import Change
from tooltrace._analysis.error_groups import ErrorGroup, error_groups
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolHealth, measure
from tooltrace._analysis.scope import SEGMENT_FIELDS, Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._analysis.views.buckets import TimeBuckets
from tooltrace._analysis.views.filter_options import segment_values, service_names
from tooltrace._analysis.views.releases import Release, releases_and_changes
from tooltrace._analysis.views.series import (
    LatencyPercentiles,
    ToolTimeSeries,
    latency_percentiles,
    tool_series,
)
from tooltrace._model.record import UNKNOWN_TOOL, Outcome
from tooltrace._store import Session

_MAX_INVENTED_NAMES = 20


class InventedName(NamedTuple):
    name: str
    calls: int
    example_id: str


class Breakdown(NamedTuple):
    """A tool's health for each value of one key, such as each release."""

    # Every key that the tool's calls have, and the one that `rows` are split by.
    keys: list[str]
    by: str | None
    rows: list[ToolHealth]


class ToolPage(msgspec.Struct, frozen=True, kw_only=True):
    health: ToolHealth
    # Services that have a tool of the same name.
    other_services: list[str]
    findings: list[Finding]
    latency: LatencyPercentiles
    buckets: TimeBuckets
    series: ToolTimeSeries
    releases: list[Release]
    changes: list[Change]
    breakdown: Breakdown
    error_groups: list[ErrorGroup]
    invalid_fields: list[arguments.InvalidField]
    failing: list[arguments.Contrast]
    slow: list[arguments.Contrast]
    slow_from_seconds: float | None
    invented_names: list[InventedName]


def tool_page(
    session: Session, scope: Scope, by: str | None = None, *, zone: tzinfo = UTC
) -> ToolPage | None:
    """Return the Tool page's data for the scope's worst tool, or None if it has no calls.

    `by` is the key for the breakdown.
    """
    rows, found = assess(session, scope)
    if not rows:
        return None
    row = rows[0]
    scope = scope.replace(service=row.service, tool=row.tool)
    buckets = TimeBuckets.for_period(row.first_call_at, row.last_call_at, zone)
    slow_from_seconds, slow = arguments.slow_contrasts(session, scope)
    was_rejected = row.outcomes[Outcome.INVALID_ARGS] > 0
    own = [each for each in found if (each.service, each.tool) == (row.service, row.tool)]
    releases, changes = releases_and_changes(session, scope)
    services = service_names(session, scope.replace(service=None))
    return ToolPage(
        health=row,
        other_services=[service for service in services if service != row.service],
        findings=own,
        latency=latency_percentiles(session, scope),
        buckets=buckets,
        series=tool_series(session, scope, buckets),
        releases=releases,
        changes=changes,
        breakdown=_breakdown(session, scope, own, by),
        error_groups=error_groups(session, scope),
        invalid_fields=arguments.invalid_fields(session, scope) if was_rejected else [],
        failing=arguments.failing_contrasts(session, scope),
        slow=slow,
        slow_from_seconds=slow_from_seconds,
        invented_names=_invented_names(session, scope) if row.tool == UNKNOWN_TOOL else [],
    )


def _breakdown(session: Session, scope: Scope, found: list[Finding], by: str | None) -> Breakdown:
    """Split a tool's health by the key `by`.

    With no key given, take the one that a `segment` finding blames, or else the first that varies.
    """
    values = segment_values(session, scope)
    blamed = (each.evidence["field"] for each in found if each.kind == "segment")
    varied = (key for key in SEGMENT_FIELDS if len(values.get(key, ())) > 1)
    by = by or next(blamed, None) or next(varied, None)
    if by is None:
        return Breakdown(list(values), None, [])
    rows = measure(session, scope, by=by, compare=False)
    return Breakdown(list(values), by, with_statuses(session, scope, rows, found, by))


def _invented_names(session: Session, scope: Scope) -> list[InventedName]:
    """Return the commonest of the tool names that the model called and that do not exist."""
    where, params = scope_sql(session, scope)
    sql = f"""
        SELECT tool, count(*) AS total, {session.dialect.arg_max("id", "started_at")}
        FROM calls WHERE {where}
        GROUP BY tool ORDER BY total DESC, tool LIMIT {_MAX_INVENTED_NAMES}"""
    return [InventedName(*row) for row in session.query(sql, params)]
