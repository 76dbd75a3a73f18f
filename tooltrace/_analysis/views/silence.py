"""Finds tools and services that have stopped making calls, whose figures describe only the past."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.finding import Finding
from tooltrace._analysis.findings import findings
from tooltrace._analysis.health import ToolHealth
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._store import Session

_SHORTEST_SILENCE = timedelta(minutes=30)
_MISSED_CALLS = 20


class VanishedTool(NamedTuple):
    service: str
    tool: str
    calls: int
    last_call_at: datetime


def silent_seconds(row: ToolHealth, until: datetime | None, found: list[Finding]) -> float | None:
    """Return how long a tool had been silent at the period's end, or None if that is usual.

    A tool is silent after 30 minutes and 20 of its average gaps without a call, or if `found` has a
    `silence` finding for its service.
    """
    now = datetime.now(UTC)
    silence = min(until or now, now) - row.last_call_at
    usual_gap = (row.last_call_at - row.first_call_at) / max(row.calls - 1, 1)
    is_silent = row.calls > 1 and silence >= max(_SHORTEST_SILENCE, usual_gap * _MISSED_CALLS)
    is_silent |= any((each.kind, each.service) == ("silence", row.service) for each in found)
    return silence.total_seconds() if is_silent else None


def silent_services(session: Session, scope: Scope) -> list[Finding]:
    """Return the scope's `silence` findings, without the cost of judging any tool."""
    found = findings(session, scope.replace(tool=None), rows=[], only_urgent=True)
    return [finding for finding in found if finding.kind == "silence"]


def vanished_tools(session: Session, scope: Scope, rows: list[ToolHealth]) -> list[VanishedTool]:
    """Return the tools that have calls only in the period before, the busiest first."""
    if (earlier := scope.previous()) is None:
        return []
    where, params = scope_sql(session, earlier)
    sql = f"""
        SELECT service, tool, count(*) AS total, max(started_at) FROM calls
        WHERE {where} AND outcome <> 'unknown_tool'
        GROUP BY service, tool ORDER BY total DESC, tool"""
    present = {(row.service, row.tool) for row in rows}
    return [VanishedTool(*row) for row in session.query(sql, params) if row[:2] not in present]
