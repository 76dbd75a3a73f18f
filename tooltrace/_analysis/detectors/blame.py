"""Names the release or definition that a step came with, if the calls around the step bear it out.

Two accounts of those calls are compared: that the rate changed at some moment, and that it changed
for the calls that had a new value. The value is named if its account is about as good. Neither
depends on the period that was asked for.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from math import log
from typing import NamedTuple

from tooltrace._analysis.changes import HISTORY, Lifetime, is_rollback
from tooltrace._analysis.detectors.survey import Survey, Wanted, calls_of
from tooltrace._analysis.health import ToolKey

# The best moment always fits a little better than the true one, so it must win by these odds.
_TOLERANCE = log(50)
# With rates nearer to 0 or 1, a single stray call would decide.
_LOWEST_RATE, _HIGHEST_RATE = 0.01, 0.9


class Edge(NamedTuple):
    """The start or end of an episode, and the time around it that holds enough calls to judge."""

    since: datetime
    at: datetime
    until: datetime


class Arrival(NamedTuple):
    value: str
    previous: str
    is_rollback: bool


class Blame(NamedTuple):
    release: Arrival | None = None
    definition: Arrival | None = None


class _Run(NamedTuple):
    """Calls in a row that had one value, and were all hits or all not."""

    value: str
    at: datetime
    last_at: datetime
    calls: int
    hits: int


class _Past(NamedTuple):
    """A value's whole life, and its calls from before the edge's surroundings."""

    lifetime: Lifetime
    calls: int
    hits: int


def blame(
    survey: Survey, edges: Mapping[ToolKey, Edge], wanted: Wanted, among: str, hit: str
) -> Mapping[ToolKey, Blame]:
    """Return what came with each edge, after which more of the calls `among` meet `hit`."""
    bounds = {
        key: {**wanted[key], "edge_since": edge.since, "edge_until": edge.until}
        for key, edge in edges.items()
    }
    found: defaultdict[ToolKey, Blame] = defaultdict(Blame)
    for field, column in (("release", "release"), ("definition", "schema_hash")):
        known = f"{among} AND {column} IS NOT NULL"
        runs = _runs(survey, edges, bounds, column, known, hit)
        pasts = _pasts(survey, edges, {key: bounds[key] for key in runs}, column, known, hit)
        for key, own in runs.items():
            arrival = _arrival(key[0], edges[key], own, pasts[key])
            found[key] = found[key]._replace(**{field: arrival})
    return found


def _runs(
    survey: Survey, edges: Mapping[ToolKey, Edge], bounds: Wanted, column: str, among: str, hit: str
) -> dict[ToolKey, list[_Run]]:
    """Return the calls around each edge in order, for the tools that had several values there."""
    if not edges:
        return {}
    scope = survey.scope.replace(
        since=min(edge.since for edge in edges.values()),
        until=max(edge.until for edge in edges.values()),
    )
    around = f"{among} AND started_at >= edge_since AND started_at < edge_until"
    source, params = calls_of(survey.session, scope, bounds)
    sql = f"""
        SELECT service, tool FROM {source} AND {around}
        GROUP BY service, tool HAVING min({column}) <> max({column})"""
    if not (varying := survey.session.query(sql, params)):
        return {}
    source, params = calls_of(survey.session, scope, {key: bounds[key] for key in varying})
    order = "ORDER BY started_at, id"
    sql = f"""
        SELECT service, tool, own, min(started_at) AS first_at, max(started_at), count(*),
            sum(is_hit)
        FROM (
            SELECT service, tool, own, started_at, is_hit,
                row_number() OVER (PARTITION BY service, tool {order})
                - row_number() OVER (PARTITION BY service, tool, own, is_hit {order}) AS run
            FROM (
                SELECT service, tool, {column} AS own, started_at, id,
                    CASE WHEN {hit} THEN 1 ELSE 0 END AS is_hit
                FROM {source} AND {around}
            ) AS marked
        ) AS numbered GROUP BY service, tool, own, is_hit, run ORDER BY first_at, own, is_hit"""
    runs = defaultdict(list)
    for row in survey.session.query(sql, params):
        runs[row[:2]].append(_Run(*row[2:]))
    return runs


def _pasts(
    survey: Survey, edges: Mapping[ToolKey, Edge], bounds: Wanted, column: str, among: str, hit: str
) -> dict[ToolKey, dict[str, _Past]]:
    if not bounds:
        return {}
    scope = survey.scope.replace(since=min(edges[key].since for key in bounds) - HISTORY)
    source, params = calls_of(survey.session, scope, bounds)
    earlier = "started_at < edge_since"
    sql = f"""
        SELECT service, tool, {column}, min(started_at), max(started_at),
            {survey.session.dialect.arg_max("started_at", "started_at", earlier)},
            count(*) FILTER (WHERE {earlier}), count(*) FILTER (WHERE {earlier} AND {hit})
        FROM {source} AND {among} GROUP BY service, tool, {column}"""
    pasts: defaultdict[ToolKey, dict[str, _Past]] = defaultdict(dict)
    for row in survey.session.query(sql, params):
        pasts[row[:2]][row[2]] = _Past(Lifetime(row[2], *row[3:6]), *row[6:])
    return pasts


def _arrival(service: str, edge: Edge, runs: list[_Run], pasts: dict[str, _Past]) -> Arrival | None:
    low = max(_rate([run for run in runs if run.at < edge.at]), _LOWEST_RATE)
    high = min(_rate([run for run in runs if run.last_at >= edge.at]), _HIGHEST_RATE)
    if high <= low:
        return None

    def log_odds(calls: int, hits: int) -> float:
        """Return how much better the high rate explains these calls than the low one."""
        return hits * log(high / low) + (calls - hits) * log((1 - high) / (1 - low))

    odds = [log_odds(run.calls, run.hits) for run in runs]
    by_time, first, last = _best_stretch(odds)
    weighed = list(zip(runs[: last + 1], odds, strict=False))
    accounts = []
    for value in dict.fromkeys(run.value for run in runs[first : last + 1]):
        previous = next((run.value for run in reversed(runs[:first]) if run.value != value), None)
        if previous is None:
            continue
        own, other = pasts[value], pasts[previous].lifetime
        if own.lifetime.first_at > other.first_at:
            # A later value inherits what this one brought, and its own good past speaks for it.
            since = own.lifetime.first_at
            by_value = sum(n for run, n in weighed if pasts[run.value].lifetime.first_at >= since)
            by_value += min(log_odds(own.calls, own.hits), 0)
            accounts.append((by_value, Arrival(value, previous, is_rollback=False)))
            continue
        left = next(run.at for run in runs if run.value == previous)
        back = [(run, n) for run, n in weighed if run.value == value and run.at >= left]
        if back and is_rollback(service, other, own.lifetime, back[0][0].at):
            accounts.append((sum(n for _, n in back), Arrival(value, previous, is_rollback=True)))
    by_value, arrival = max(accounts, default=(0, None))
    return arrival if by_value > max(by_time - _TOLERANCE, 0) else None


def _rate(runs: list[_Run]) -> float:
    return (sum(run.hits for run in runs) + 0.5) / (sum(run.calls for run in runs) + 1)


def _best_stretch(odds: list[float]) -> tuple[float, int, int]:
    """Return the greatest sum of neighbours, with the places of the first and the last."""
    best, total, first = (0.0, 0, 0), 0.0, 0
    for place, more in enumerate(odds):
        if total <= 0:
            total, first = 0.0, place
        total += more
        best = max(best, (total, first, place))
    return best
