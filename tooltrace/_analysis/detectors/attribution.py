"""Attributes a step to the release or definition that it came with, if the calls bear that out.

A likelihood ratio compares two hypotheses: that the rate changed at some moment, and that it
changed for the calls that had a new value (a release or a definition's hash). The value is named if
its hypothesis fits about as well. So a release that merely shipped near the step is not named.
Neither hypothesis depends on the period that was asked for.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from math import log
from typing import NamedTuple

from tooltrace._analysis.changes import HISTORY, Lifetime, is_rollback
from tooltrace._analysis.detectors.context import DetectorContext, WantedTools, wanted_calls_sql
from tooltrace._analysis.health import ToolKey

# The best moment always fits a little better than the true one, so it must win by these odds.
_LOG_ODDS_MARGIN = log(50)
# With rates nearer to 0 or 1, a single stray call would decide.
_LOWEST_RATE, _HIGHEST_RATE = 0.01, 0.9


class EpisodeEdge(NamedTuple):
    """The start or end of an episode, and the time around it that holds enough calls to judge."""

    since: datetime
    at: datetime
    until: datetime


class Rollout(NamedTuple):
    """A release or definition that took the place of another."""

    value: str
    previous: str
    is_rollback: bool


class Attribution(NamedTuple):
    """The release and the definition that a step came with, where there was one."""

    release: Rollout | None = None
    definition: Rollout | None = None


class _CallRun(NamedTuple):
    """Consecutive calls that had one value, and were either all hits or all not."""

    value: str
    at: datetime
    last_at: datetime
    calls: int
    hits: int


class _ValueHistory(NamedTuple):
    """A value's lifetime, and its calls and hits from before the edge's `since`."""

    lifetime: Lifetime
    calls: int
    hits: int


def attribute_changes(
    context: DetectorContext,
    edges: Mapping[ToolKey, EpisodeEdge],
    wanted: WantedTools,
    among: str,
    hit: str,
) -> Mapping[ToolKey, Attribution]:
    """Return what each tool's edge came with. After an edge, more calls `among` meet `hit`."""
    bounds = {
        key: {**wanted[key], "edge_since": edge.since, "edge_until": edge.until}
        for key, edge in edges.items()
    }
    found: defaultdict[ToolKey, Attribution] = defaultdict(Attribution)
    for field, column in (("release", "release"), ("definition", "schema_hash")):
        known = f"{among} AND {column} IS NOT NULL"
        runs = _read_runs(context, edges, bounds, column, known, hit)
        histories = _read_histories(
            context, edges, {key: bounds[key] for key in runs}, column, known, hit
        )
        for key, own in runs.items():
            rollout = _best_rollout(key[0], edges[key], own, histories[key])
            found[key] = found[key]._replace(**{field: rollout})
    return found


def _read_runs(
    context: DetectorContext,
    edges: Mapping[ToolKey, EpisodeEdge],
    bounds: WantedTools,
    column: str,
    among: str,
    hit: str,
) -> dict[ToolKey, list[_CallRun]]:
    """Return the calls around each edge in order, for the tools that had several values there."""
    if not edges:
        return {}
    scope = context.scope.replace(
        since=min(edge.since for edge in edges.values()),
        until=max(edge.until for edge in edges.values()),
    )
    around = f"{among} AND started_at >= edge_since AND started_at < edge_until"
    source, params = wanted_calls_sql(context.session, scope, bounds)
    sql = f"""
        SELECT service, tool FROM {source} AND {around}
        GROUP BY service, tool HAVING min({column}) <> max({column})"""
    if not (varying := context.session.query(sql, params)):
        return {}
    source, params = wanted_calls_sql(context.session, scope, {key: bounds[key] for key in varying})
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
    for row in context.session.query(sql, params):
        runs[row[:2]].append(_CallRun(*row[2:]))
    return runs


def _read_histories(
    context: DetectorContext,
    edges: Mapping[ToolKey, EpisodeEdge],
    bounds: WantedTools,
    column: str,
    among: str,
    hit: str,
) -> dict[ToolKey, dict[str, _ValueHistory]]:
    """Return the history of each value of `column`, for each tool in `bounds`."""
    if not bounds:
        return {}
    scope = context.scope.replace(since=min(edges[key].since for key in bounds) - HISTORY)
    source, params = wanted_calls_sql(context.session, scope, bounds)
    earlier = "started_at < edge_since"
    sql = f"""
        SELECT service, tool, {column}, min(started_at), max(started_at),
            {context.session.dialect.arg_max("started_at", "started_at", earlier)},
            count(*) FILTER (WHERE {earlier}), count(*) FILTER (WHERE {earlier} AND {hit})
        FROM {source} AND {among} GROUP BY service, tool, {column}"""
    histories: defaultdict[ToolKey, dict[str, _ValueHistory]] = defaultdict(dict)
    for row in context.session.query(sql, params):
        histories[row[:2]][row[2]] = _ValueHistory(Lifetime(row[2], *row[3:6]), *row[6:])
    return histories


def _best_rollout(
    service: str, edge: EpisodeEdge, runs: list[_CallRun], histories: dict[str, _ValueHistory]
) -> Rollout | None:
    """Return the rollout that best explains the rise at the edge, or None if time alone does."""
    low = max(_smoothed_rate([run for run in runs if run.at < edge.at]), _LOWEST_RATE)
    high = min(_smoothed_rate([run for run in runs if run.last_at >= edge.at]), _HIGHEST_RATE)
    if high <= low:
        return None

    def log_odds(calls: int, hits: int) -> float:
        """Return how much better the high rate explains these calls than the low one."""
        return hits * log(high / low) + (calls - hits) * log((1 - high) / (1 - low))

    odds = [log_odds(run.calls, run.hits) for run in runs]
    by_time, first, last = _max_subarray(odds)
    weighed = list(zip(runs[: last + 1], odds, strict=False))
    hypotheses = []
    for value in dict.fromkeys(run.value for run in runs[first : last + 1]):
        previous = next((run.value for run in reversed(runs[:first]) if run.value != value), None)
        if previous is None:
            continue
        own, other = histories[value], histories[previous].lifetime
        if own.lifetime.first_at > other.first_at:
            # Values newer than this one inherit its fault, so their calls count for it. Good calls
            # that it made before the edge count against it.
            since = own.lifetime.first_at
            by_value = sum(
                n for run, n in weighed if histories[run.value].lifetime.first_at >= since
            )
            by_value += min(log_odds(own.calls, own.hits), 0)
            hypotheses.append((by_value, Rollout(value, previous, is_rollback=False)))
            continue
        left = next(run.at for run in runs if run.value == previous)
        back = [(run, n) for run, n in weighed if run.value == value and run.at >= left]
        if back and is_rollback(service, other, own.lifetime, back[0][0].at):
            hypotheses.append((sum(n for _, n in back), Rollout(value, previous, is_rollback=True)))
    by_value, rollout = max(hypotheses, default=(0, None))
    return rollout if by_value > max(by_time - _LOG_ODDS_MARGIN, 0) else None


def _smoothed_rate(runs: list[_CallRun]) -> float:
    """Return the share of hits, with half a hit added so that it is never 0 or 1 (Jeffreys)."""
    return (sum(run.hits for run in runs) + 0.5) / (sum(run.calls for run in runs) + 1)


def _max_subarray(odds: list[float]) -> tuple[float, int, int]:
    """Return the greatest sum of consecutive items, and its first and last index (Kadane)."""
    best, total, first = (0.0, 0, 0), 0.0, 0
    for place, more in enumerate(odds):
        if total <= 0:
            total, first = 0.0, place
        total += more
        best = max(best, (total, first, place))
    return best
