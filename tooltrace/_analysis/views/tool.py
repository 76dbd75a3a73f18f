"""One tool in depth."""

from typing import NamedTuple

import msgspec

from tooltrace._analysis import arguments
from tooltrace._analysis.assessment import assess
from tooltrace._analysis.changes import Change, changes
from tooltrace._analysis.error_groups import ErrorGroup, error_groups
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._analysis.views.buckets import Buckets
from tooltrace._analysis.views.series import Latency, ToolSeries, latency, tool_series
from tooltrace._model.record import UNKNOWN_TOOL, Outcome
from tooltrace._store import Session

_MAX_INVENTED_NAMES = 20


class InventedName(NamedTuple):
    name: str
    calls: int
    example_id: str


class ToolDetail(msgspec.Struct, frozen=True, kw_only=True):
    health: ToolHealth
    # Services that have a tool of the same name.
    other_services: list[str]
    findings: list[Finding]
    latency: Latency
    buckets: Buckets
    series: ToolSeries
    changes: list[Change]
    error_groups: list[ErrorGroup]
    invalid_fields: list[arguments.InvalidField]
    failing: list[arguments.Contrast]
    slow: list[arguments.Contrast]
    slow_from_seconds: float | None
    invented_names: list[InventedName]


def tool_detail(session: Session, scope: Scope) -> ToolDetail | None:
    """Return the scope's worst tool, or None if it has no calls."""
    rows, found = assess(session, scope)
    if not rows:
        return None
    row = rows[0]
    scope = scope.replace(service=row.service, tool=row.tool)
    buckets = Buckets.covering(row.first_call_at, row.last_call_at)
    slow_from_seconds, slow = arguments.slow_contrasts(session, scope)
    was_rejected = row.outcomes[Outcome.INVALID_ARGS] > 0
    return ToolDetail(
        health=row,
        other_services=[other.service for other in rows[1:] if other.tool == row.tool],
        findings=[each for each in found if (each.service, each.tool) == (row.service, row.tool)],
        latency=latency(session, scope),
        buckets=buckets,
        series=tool_series(session, scope, buckets),
        changes=changes(session, scope),
        error_groups=error_groups(session, scope),
        invalid_fields=arguments.invalid_fields(session, scope) if was_rejected else [],
        failing=arguments.failing_contrasts(session, scope),
        slow=slow,
        slow_from_seconds=slow_from_seconds,
        invented_names=_invented_names(session, scope) if row.tool == UNKNOWN_TOOL else [],
    )


def _invented_names(session: Session, scope: Scope) -> list[InventedName]:
    where, params = within(session, scope)
    sql = f"""
        SELECT tool, count(*) AS total, {session.dialect.arg_max("id", "started_at")}
        FROM calls WHERE {where}
        GROUP BY tool ORDER BY total DESC, tool LIMIT {_MAX_INVENTED_NAMES}"""
    return [InventedName(*row) for row in session.query(sql, params)]
