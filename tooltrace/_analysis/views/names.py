"""The names that a filter can offer."""

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import within
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._store import Session

MAX_NAMES = 2_000


def service_names(session: Session, scope: Scope) -> list[str]:
    return _names(session, scope, "service", "true")


def tool_names(session: Session, scope: Scope) -> list[str]:
    """Return the real tools, and then the row that invented names share."""
    real = _names(session, scope.replace(tool=None), "tool", "outcome <> 'unknown_tool'")
    return [*real, UNKNOWN_TOOL]


def _names(session: Session, scope: Scope, column: str, condition: str) -> list[str]:
    where, params = within(session, scope)
    sql = f"""
        SELECT {column} FROM calls WHERE {where} AND {condition}
        GROUP BY {column} ORDER BY {column} LIMIT {MAX_NAMES}"""
    return [name for (name,) in session.query(sql, params)]
