"""Finds out why no call matches, so that an empty answer does not pass for good health."""

from datetime import datetime

import msgspec

from tooltrace._analysis.calls import CallFilter, extent
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import value_sql
from tooltrace._store import Session

_NAMES_SHOWN = 8


class OtherPeriod(msgspec.Struct, tag=True):
    """Calls match, but outside the period."""

    last_at: datetime


class EmptyStore(msgspec.Struct, tag=True):
    """The store holds no finished call."""

    running_calls: int


class NoSuchName(msgspec.Struct, tag=True):
    """No call has this service, or this tool."""

    column: str
    name: str
    busiest: list[str]


class NoSuchValue(msgspec.Struct, tag=True):
    """No call has any of these values for the field or attribute."""

    key: str
    values: tuple[str, ...]
    commonest: list[str]


def absence(
    session: Session, scope: Scope, matching: CallFilter
) -> OtherPeriod | EmptyStore | NoSuchName | NoSuchValue | None:
    """Return why no call matches, or None if no one filter is to blame."""
    if last_at := extent(session, scope.replace(since=None, until=None), matching).last_at:
        return OtherPeriod(last_at)
    if not extent(session, Scope()).calls:
        return EmptyStore(len(session.running()))
    for column, name in (("service", scope.service), ("tool", scope.tool)):
        if name is not None and not extent(session, Scope().replace(**{column: name})).calls:
            sql = f"""
                SELECT {column} FROM calls WHERE outcome <> 'unknown_tool'
                GROUP BY {column} ORDER BY count(*) DESC, {column} LIMIT {_NAMES_SHOWN}"""
            return NoSuchName(column, name, [known for (known,) in session.query(sql)])
    for key, values in scope.where:
        if not extent(session, Scope(where=((key, values),))).calls:
            valued = f"SELECT {value_sql(session, key, 'key')} AS known FROM calls"
            sql = f"""
                SELECT known FROM ({valued}) AS valued WHERE known IS NOT NULL
                GROUP BY known ORDER BY count(*) DESC, known LIMIT {_NAMES_SHOWN}"""
            commonest = [known for (known,) in session.query(sql, {"key": key})]
            return NoSuchValue(key, values, commonest)
    return None
