"""Finds which releases of a tool are running, however long ago they began."""

from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.calls import narrow_to_latest
from tooltrace._analysis.changes import Change, changes
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._store import Session

# A release is running if it made one of this many latest calls, since the last change.
_RECENT_CALLS = 100
_HAS_RELEASE = "release IS NOT NULL"


class Release(NamedTuple):
    name: str
    first_seen: datetime
    # The latest change to this release, if that was in the period.
    deployment: Change | None


def releases_and_changes(session: Session, scope: Scope) -> tuple[list[Release], list[Change]]:
    """Return one tool's running releases, the newest first, and its changes in the period."""
    where, params = scope_sql(session, scope.replace(since=None))
    sql = f"""
        SELECT release, min(started_at) FROM calls WHERE {where} AND {_HAS_RELEASE}
        GROUP BY release"""
    first_seen: dict[str, datetime] = dict(session.query(sql, params))
    found = changes(session, scope)
    deployments = {change.after: change for change in found if change.kind == "release"}
    since_deployment = scope.replace(
        since=max((c.at for c in deployments.values()), default=scope.since)
    )
    where, params = scope_sql(
        session, narrow_to_latest(session, since_deployment, _RECENT_CALLS, _HAS_RELEASE)
    )
    sql = f"SELECT DISTINCT release FROM calls WHERE {where} AND {_HAS_RELEASE}"
    running = [
        Release(name, first_seen[name], deployments.get(name))
        for (name,) in session.query(sql, params)
    ]
    return sorted(running, key=lambda release: release.first_seen, reverse=True), found
