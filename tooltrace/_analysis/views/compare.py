"""Gathers the Compare page's data, choosing any side that the user has not named."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tooltrace._analysis.catalogue.comparison import ComparisonReport, compare
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql, value_sql
from tooltrace._store import Session

_MAX_VALUES = 200


class _KeyValue(NamedTuple):
    """One value of the compared key, such as the release 1.4."""

    name: str
    calls: int
    first_at: datetime
    # The service of its latest call.
    service: str


class ComparePage(NamedTuple):
    # The key's values, the newest first.
    values: list[str]
    old: str | None
    new: str | None
    # Whether the period was dropped, because it lacks one of the sides.
    is_all_time: bool
    # This is None unless both sides have calls.
    comparison: ComparisonReport | None


def compare_page(
    session: Session, scope: Scope, by: str, old: str | None, new: str | None
) -> ComparePage:
    """Compare two values of the key `by`, by default the newest and the one that it replaced."""
    # A filter on the very key that is compared would empty one side.
    scope = scope.replace(where=tuple(pair for pair in scope.where if pair[0] != by))
    named = [name for name in (old, new) if name]
    for tried in dict.fromkeys([scope, scope.replace(since=None, until=None)]):
        values = _key_values(session, tried, by, named)
        if is_complete := len(values) > 1 and values.keys() >= set(named):
            break
    # Each service has its own releases, so the newest of all may be its service's only one.
    services = Counter(value.service for value in values.values())
    paired = sorted(values, key=lambda name: services[values[name].service] == 1)
    new = new or next((name for name in paired if name != old), None)
    old = old or _default_baseline(values, new, by)
    comparison = None
    if is_complete and old and new and old != new:
        comparison = compare(session, tried, old, new, by)
    return ComparePage(list(values), old, new, tried != scope, comparison)


def _key_values(session: Session, scope: Scope, by: str, named: list[str]) -> dict[str, _KeyValue]:
    """Return the key's newest values, newest first, with the `named` ones however old they are."""
    where, params = scope_sql(session, scope.replace(tool=None))
    sql = f"""
        SELECT known, count(*), min(started_at) AS first_at,
            {session.dialect.arg_max("service", "started_at")}
        FROM (
            SELECT {value_sql(session, by, "by")} AS known, started_at, service
            FROM calls WHERE {where}
        ) AS valued WHERE known IS NOT NULL AND known <> ''
        GROUP BY known ORDER BY known IN $named DESC, first_at DESC, known LIMIT {_MAX_VALUES}"""
    found = map(_KeyValue._make, session.query(sql, params | {"by": by, "named": named}))
    return {
        value.name: value for value in sorted(found, key=lambda value: value.first_at, reverse=True)
    }


def _default_baseline(values: dict[str, _KeyValue], new: str | None, by: str) -> str | None:
    """Return the value to compare `new` with, if the user has named none.

    That is the release before `new`, or for any other key the busiest other value. Values of the
    same service come first.
    """
    others = [value for value in values.values() if value.name != new]
    if given := values.get(new or ""):
        others = [value for value in others if value.service == given.service] or others
        if by == "release":
            others = [value for value in others if value.first_at < given.first_at][:1] or others
    return max(others, key=lambda value: value.calls).name if others else None
