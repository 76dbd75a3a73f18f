"""Narrows a period to its latest calls, so that their text is all that has to be read."""

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._store import Params, Session


def narrow_to_latest(
    session: Session,
    scope: Scope,
    count: int,
    condition: str = "true",
    params: Params | None = None,
) -> Scope:
    """Return the scope, cut short if more than `count` of its calls meet the SQL condition.

    Calls that started at one moment stay together, so a few more than `count` may remain.
    """
    where, bounds = scope_sql(session, scope)
    sql = f"""
        SELECT started_at FROM calls WHERE {where} AND {condition}
        ORDER BY started_at DESC LIMIT 2 OFFSET {count - 1:d}"""
    found = session.query(sql, {**bounds, **(params or {})})
    return scope.replace(since=found[0][0]) if len(found) == 2 else scope
