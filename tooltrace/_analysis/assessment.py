"""Combines each tool's figures with its findings, to give it a status that is true now.

A tool that has just gone down is unhealthy, however good its average over the period.
"""

from collections import defaultdict
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

import msgspec

from tooltrace._analysis.finding import Finding, is_alarm
from tooltrace._analysis.findings import LARGE_OUTPUT_CHARS, findings
from tooltrace._analysis.health import ToolHealth, ToolKey, failures, measure, worst_first
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.tense import in_past_tense
from tooltrace._store import DroppedCounts, Session

SORTS = {
    "calls": ("calls", -1),
    "success": ("success_rate", 1),
    "p95": ("p95_seconds", -1),
    "retries": ("retry_rate", -1),
    "tokens": ("output_tokens", -1),
}


class Assessment(NamedTuple):
    """The health table and the findings of one scope."""

    # Worst first, and `_unknown` last.
    rows: list[ToolHealth]
    findings: list[Finding]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    rows: list[ToolHealth]
    findings: list[Finding]
    # The rows of whole tools, if those were asked for and `rows` are split by a key.
    whole_tools: list[ToolHealth] | None
    approximate: bool
    dropped: DroppedCounts


def report(
    session: Session, scope: Scope, *, by: str | None, large_output_chars: int, whole_tools: bool
) -> Report:
    """Return all that `tooltrace report` shows, from one state of the store."""
    rows, found = assess(session, scope, by=by, large_output_chars=large_output_chars)
    return Report(
        rows=rows,
        findings=found,
        whole_tools=measure(session, scope, compare=False) if by and whole_tools else None,
        approximate=session.approximate,
        dropped=session.dropped(),
    )


def assess(
    session: Session,
    scope: Scope,
    *,
    by: str | None = None,
    now: datetime | None = None,
    large_output_chars: int = LARGE_OUTPUT_CHARS,
    only_urgent: bool = False,
) -> Assessment:
    """Return the health table and the findings. `by` gives a row for each value of that key.

    With `now`, the answer is as it would have been at that time.
    """
    scope = scope.as_of(now)
    rows = measure(session, scope, compare=by is None)
    found = findings(
        session,
        scope,
        rows=rows,
        now=now,
        large_output_chars=large_output_chars,
        only_urgent=only_urgent,
    )
    if by is not None:
        rows = measure(session, scope, by=by)
    return Assessment(with_statuses(session, scope, rows, found, by), found)


def with_statuses(
    session: Session,
    scope: Scope,
    rows: list[ToolHealth],
    found: list[Finding],
    by: str | None = None,
) -> list[ToolHealth]:
    """Return the rows from `measure`, with each status and reason updated by the findings.

    A row with an ongoing `high` finding becomes unhealthy, and moves to the top.
    """
    by_tool: defaultdict[ToolKey, list[Finding]] = defaultdict(list)
    for finding in found:
        by_tool[finding.service, finding.tool].append(finding)
    alarms: dict[tuple[str, str, str | None], Finding] = {}
    for finding in filter(is_alarm, found):
        for group in _affected_groups(session, scope, by, finding, rows):
            alarms.setdefault((finding.service, finding.tool, group), finding)
    is_past = scope.has_ended(datetime.now(UTC))
    rows = [
        _with_status(
            row,
            alarms.get((row.service, row.tool, row.group)),
            by_tool[row.service, row.tool],
            is_past=is_past,
        )
        for row in rows
    ]
    rows.sort(key=lambda row: ((row.service, row.tool, row.group) not in alarms, worst_first(row)))
    return rows


def health(
    session: Session, scope: Scope, *, by: str | None = None, now: datetime | None = None
) -> list[ToolHealth]:
    """Return the same rows as `assess`, but skip the detectors that cannot change a status."""
    return assess(session, scope, by=by, now=now, only_urgent=True).rows


def sorted_by(rows: list[ToolHealth], column: str) -> list[ToolHealth]:
    """Return the rows with the worst or largest first, and those with no such figure last."""
    field, sign = SORTS[column]
    return sorted(rows, key=lambda row: inf if (n := getattr(row, field)) is None else sign * n)


def _affected_groups(
    session: Session, scope: Scope, by: str | None, finding: Finding, rows: list[ToolHealth]
) -> list[str | None]:
    """Return the values of `by` whose rows the finding is about, or `[None]` without `by`."""
    if by is None:
        return [None]
    if finding.kind == "segment" and finding.evidence["field"] == by:
        return [finding.evidence["value"]]
    if finding.kind == "regression":
        since = datetime.fromisoformat(finding.evidence["started_at"])
        rows = measure(session, scope.replace(since=since, tool=finding.tool), by=by, compare=False)
    own = [row for row in rows if (row.service, row.tool) == (finding.service, finding.tool)]
    if "error_message" not in finding.evidence:
        return [row.group for row in own]
    # Bursts, deaths and expected errors may leave every group within its objective.
    unhealthy = [row.group for row in own if row.status == "unhealthy"]
    return unhealthy or [row.group for row in own if failures(row)]


def _is_failing(finding: Finding) -> bool:
    """Say whether the finding is a `failing` one, or covers one."""
    return "failing" in (finding.kind, *finding.covers)


def _with_status(
    row: ToolHealth, alarm: Finding | None, own: list[Finding], *, is_past: bool
) -> ToolHealth:
    """Return the row as unhealthy if it has an alarm, and else with its reason qualified.

    The reason then also says whether the failures are muted or have ended.
    """
    if alarm is not None:
        headline = alarm.summary.partition(". ")[0].removesuffix(".")
        return msgspec.structs.replace(row, status="unhealthy", reason=f"{headline}.")
    if is_past and row.reason is not None:
        row = msgspec.structs.replace(row, reason=in_past_tense(row.reason))
    cause = next(filter(_is_failing, own), None)
    if row.reason is None or cause is None:
        return row
    if cause.muted is not None:
        return msgspec.structs.replace(row, reason=f"{row.reason} Muted: {cause.muted}")
    if not cause.ongoing:
        fine = (
            "Its last calls in the period were fine." if is_past else "Its latest calls are fine."
        )
        return msgspec.structs.replace(row, reason=f"{row.reason} {fine}")
    return row
