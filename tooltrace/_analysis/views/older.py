"""How many calls a period leaves out."""

from typing import NamedTuple

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._store import Session

# Counting stops here, so that a long history costs no more than a short one.
MAX_COUNTED = 10_000


class OlderCalls(NamedTuple):
    calls: int = 0
    has_more: bool = False


def older_calls(session: Session, scope: Scope) -> OlderCalls:
    """Count the calls that would be in the scope if its period had no start."""
    if scope.since is None:
        return OlderCalls()
    where, params = within(session, scope.replace(since=None, until=scope.since))
    sql = f"SELECT count(*) FROM (SELECT 1 FROM calls WHERE {where} LIMIT {MAX_COUNTED + 1}) AS old"
    [(count,)] = session.query(sql, params)
    return OlderCalls(min(count, MAX_COUNTED), count > MAX_COUNTED)
