"""Finds the times at which a tool's release or definition changed.

A "value" in this module is a release or a definition's hash.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from math import exp, lgamma
from typing import Literal, NamedTuple

import msgspec

from tooltrace._analysis.coding_agents import is_coding_agent
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import scope_sql
from tooltrace._store import Session

# A value's past is looked up this far back.
HISTORY = timedelta(days=90)
# A release that is being replaced may go on making calls for this long.
_ROLLOUT = timedelta(hours=1)
_VERSION = re.compile(r"v?(\d{1,9}(?:\.\d{1,9})+)")
_BUCKETS = 500
# A gap in a value's calls means that it was withdrawn, if chance explains it less often than this.
_PAUSE_ALPHA = 1e-5
_PAUSE_ALPHA_AFTERWARDS = 1e-3
_CALLS_AHEAD = 200
_COLUMNS: dict[Literal["release", "definition"], str] = {
    "release": "release",
    "definition": "schema_hash",
}


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """A tool's move from one release or definition to another."""

    service: str
    tool: str
    kind: Literal["release", "definition"]
    # The start of the first call that had the new value.
    at: datetime
    # Releases, or schema hashes.
    before: str
    after: str
    is_rollback: bool = False


class Lifetime(NamedTuple):
    """When a release or definition made calls."""

    value: str
    first_at: datetime
    last_at: datetime
    # Its latest call before the time in question, if it had one.
    left_at: datetime | None


class _ValueBucket(NamedTuple):
    """One value's calls in one bucket of time."""

    value: str
    first_at: datetime
    last_at: datetime
    calls: int


def is_rollback(service: str, before: Lifetime, after: Lifetime, at: datetime) -> bool:
    """Say whether an earlier value took the place of the one that had replaced it.

    Versions that run side by side take turns too, but both go on making calls.
    """
    versions = [_VERSION.fullmatch(each.value) for each in (after, before)]
    numbers = [[int(part) for part in found[1].split(".")] for found in versions if found]
    return (
        not is_coding_agent(service)
        and after.first_at < before.first_at
        and (after.left_at or after.first_at) <= before.first_at + _ROLLOUT
        and before.last_at <= at + _ROLLOUT
        and (len(numbers) < 2 or numbers[0] < numbers[1])
    )


def changes(session: Session, scope: Scope, tools: set[str] | None = None) -> list[Change]:
    """Return each change of release and definition in the scope, oldest first, of `tools` or all.

    A value is new at its first call, and again when it comes back after it was withdrawn. So a
    rolling deploy or a canary is one change. A call that does not know the value changes nothing.
    """
    where, params = scope_sql(session, scope)
    where += " AND outcome <> 'unknown_tool'" + (" AND tool IN $tools" if tools else "")
    params["tools"] = tools
    varies = ", ".join(f"min({column}) <> max({column})" for column in _COLUMNS.values())
    [(first, last, *flags)] = session.query(
        f"SELECT min(started_at), max(started_at), {varies} FROM calls WHERE {where}", params
    )
    found = []
    for kind in (kind for kind, flag in zip(_COLUMNS, flags, strict=True) if flag):
        width = max((last - first).total_seconds() / _BUCKETS, 1e-6)
        bucket, column = session.dialect.bucket("started_at", "$width", "$origin"), _COLUMNS[kind]
        sql = f"""
            SELECT service, tool, {column}, min(started_at) AS first_at, max(started_at), count(*)
            FROM calls WHERE {where} AND {column} IS NOT NULL
            GROUP BY service, tool, {column}, {bucket} ORDER BY first_at, {column}"""
        by_tool = defaultdict(list)
        grid = {"width": width, "origin": first.timestamp()}
        for service, tool, *value_bucket in session.query(sql, params | grid):
            by_tool[service, tool].append(_ValueBucket(*value_bucket))
        lifetimes = _read_lifetimes(session, scope, column, first)
        for (service, tool), buckets in by_tool.items():
            for arrival, before, left_at in _arrivals(buckets):
                after = lifetimes[service, tool, arrival.value]
                after = after._replace(left_at=left_at or after.left_at)
                replaced = lifetimes[service, tool, before]
                found.append(
                    Change(
                        service=service,
                        tool=tool,
                        kind=kind,
                        at=arrival.first_at,
                        before=before,
                        after=arrival.value,
                        is_rollback=is_rollback(service, replaced, after, arrival.first_at),
                    )
                )
    return sorted(found, key=lambda change: (change.at, change.service, change.tool))


def _read_lifetimes(
    session: Session, scope: Scope, column: str, first: datetime
) -> dict[tuple[str, str, str], Lifetime]:
    """Return the lifetime of each tool's values, with `left_at` as of the time `first`."""
    where, params = scope_sql(session, scope.replace(since=first - HISTORY))
    sql = f"""
        SELECT service, tool, {column}, min(started_at), max(started_at),
            {session.dialect.arg_max("started_at", "started_at", "started_at < $first")}
        FROM calls WHERE {where} AND {column} IS NOT NULL GROUP BY service, tool, {column}"""
    return {row[:3]: Lifetime(*row[2:]) for row in session.query(sql, params | {"first": first})}


def _arrivals(buckets: list[_ValueBucket]) -> Iterator[tuple[_ValueBucket, str, datetime | None]]:
    """Yield each bucket in which a value first appears, or returns after it was withdrawn.

    With the bucket come the value that it follows, and the time of its own last call, if it had
    one.
    """
    # The indexes of each value's buckets since it last arrived. The latest arrival comes last.
    running: dict[str, list[int]] = {}
    for place, value_bucket in enumerate(buckets):
        value = value_bucket.value
        if value in running and not _was_withdrawn(buckets, running[value], place):
            running[value].append(place)
            continue
        earlier = running.pop(value, None)
        if running:
            left_at = buckets[earlier[-1]].last_at if earlier else None
            yield value_bucket, next(reversed(running)), left_at
        running[value] = [place]


def _was_withdrawn(buckets: list[_ValueBucket], own: list[int], place: int) -> bool:
    """Say whether the gap before the bucket at `place` is too long to be chance.

    `own` has the places of the value's earlier buckets. The gap is counted in other values' calls,
    and must be unlikely at the value's share of the traffic both before and after it.
    """
    left, back = buckets[own[-1]].last_at, buckets[place].first_at
    between = buckets[own[-1] + 1 : place]
    pause = sum(each.calls for each in between if left < each.first_at and each.last_at < back)
    if not pause:
        return False
    # A canary's first calls may come in a row. Only later calls show that it was no switch.
    later, calls_ahead = [], 0
    for at in range(place, len(buckets)):
        if buckets[at].value == buckets[place].value:
            later.append(at)
        calls_ahead += buckets[at].calls
        if calls_ahead > max(_CALLS_AHEAD, 5 * buckets[place].calls):
            break
    return (
        _pause_probability(pause, buckets, own) < _PAUSE_ALPHA
        and _pause_probability(pause, buckets, later) < _PAUSE_ALPHA_AFTERWARDS
    )


def _pause_probability(pause: int, buckets: list[_ValueBucket], own: list[int]) -> float:
    """Return the probability of `pause` calls in a row without a value that is still in use.

    It is beta-binomial: the value's share of the traffic is estimated from its buckets at `own`.
    """
    calls = sum(buckets[at].calls for at in own)
    others = sum(each.calls for each in buckets[own[0] : own[-1] + 1]) - calls
    return exp(
        lgamma(others + pause + 1)
        - lgamma(others + 1)
        + lgamma(others + calls + 1)
        - lgamma(others + calls + pause + 1)
    )
