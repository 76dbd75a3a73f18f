"""The health table: one row for each tool, worst first."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from tooltrace._analysis.confidence import chance_of_at_least, lower_bound, ratio
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import IS_TIMED, within
from tooltrace._model.record import (
    FAILURES,
    INTERRUPTED,
    MODEL_MISTAKES,
    TOOL_FAULTS,
    UNKNOWN_TOOL,
    Outcome,
    Risk,
)
from tooltrace._store import Session

# A caller's deadline arrives as a cancellation, so above this share a tool is taken to hang.
MAX_CANCELLED_SHARE = 0.10
GIVEN_UP = f"(outcome = 'cancelled' AND coalesce(outcome_rule, '') != '{INTERRUPTED}')"
_CREDIBLE_CHANCE = 0.025

# "watch" is under its objective, but by no more than luck could explain.
Status = Literal["unhealthy", "watch", "healthy"]
ToolKey = tuple[str, str]


class PreviousPeriod(msgspec.Struct, frozen=True, kw_only=True):
    """A tool's figures over the same length of time, just before."""

    calls: int
    success_rate: float | None
    p95_seconds: float | None


class ToolHealth(msgspec.Struct, frozen=True, kw_only=True):
    """One tool's figures. Rates run from 0 to 1, and are None when nothing counts towards them."""

    service: str
    tool: str
    status: Status | None
    calls: int
    success_rate: float | None
    objective: float
    failure_lower_bound: float
    tool_faults: int
    model_mistakes: int
    cancelled_share: float
    p95_seconds: float | None
    retry_rate: float
    automatic_retry_rate: float
    model_retry_rate: float
    cache_hit_rate: float | None
    mean_output_chars: float | None
    cost: float | None
    outcomes: dict[str, int]
    category: str | None
    risk: Risk | None
    first_call_at: datetime
    last_call_at: datetime
    previous: PreviousPeriod | None = None


class Tally(NamedTuple):
    """The calls of one tool that are alike in every field from `outcome` to `risk`."""

    service: str
    tool: str
    outcome: str
    given_up: bool
    retried_automatically: bool
    retried_by_model: bool
    cache_hit: bool | None
    objective: float
    category: str | None
    risk: Risk | None
    calls: int
    returned: int
    output_chars: int | None
    cost: float | None
    first_call_at: datetime
    last_call_at: datetime


def health(session: Session, scope: Scope, *, compare: bool = True) -> list[ToolHealth]:
    """Return each tool's figures, worst first and `_unknown` last.

    `compare` fills in `previous`, which reads the period before the scope as well.
    """
    where, params = within(session, scope)
    # Few aggregates over many groups cost far less than a filtered aggregate for each figure.
    alike = f"""service, tool, outcome, {GIVEN_UP}, attempts > 1, retry_of IS NOT NULL, cache_hit,
        objective, category, risk"""
    sql = f"""
        SELECT {alike}, count(*), count(output_chars), sum(output_chars), sum(cost),
            min(started_at), max(started_at)
        FROM calls WHERE {where} GROUP BY {alike}"""
    tallies: defaultdict[ToolKey, list[Tally]] = defaultdict(list)
    for tally in map(Tally._make, session.query(sql, params)):
        tallies[_row_key(tally.service, tally.tool, tally.outcome)].append(tally)
    if not tallies:
        return []
    p95 = _p95(session, scope)
    earlier = scope.previous() if compare else None
    previous = _previous(session, earlier) if earlier else {}
    rows = [_row(key, group, p95.get(key), previous.get(key)) for key, group in tallies.items()]
    return sorted(rows, key=_worst_first)


def failures(row: ToolHealth) -> int:
    return row.tool_faults + row.model_mistakes


def given_up(row: ToolHealth) -> int:
    """Return how many calls are behind the cancelled share."""
    return round(row.cancelled_share * row.calls)


def judged(row: ToolHealth) -> int:
    """Return how many calls count for or against the success rate."""
    return row.outcomes[Outcome.OK] + failures(row)


def _row_key(service: str, tool: str, outcome: str) -> ToolKey:
    return service, UNKNOWN_TOOL if outcome == Outcome.UNKNOWN_TOOL else tool


def _row(
    key: ToolKey, tallies: list[Tally], p95: float | None, previous: PreviousPeriod | None
) -> ToolHealth:
    outcomes = {outcome.value: 0 for outcome in Outcome}
    for tally in tallies:
        outcomes[tally.outcome] += tally.calls
    calls, cancelled = sum(outcomes.values()), sum(t.calls for t in tallies if t.given_up)
    failed = sum(outcomes[outcome] for outcome in FAILURES)
    trials = outcomes[Outcome.OK] + failed
    hanging = cancelled if cancelled / calls > MAX_CANCELLED_SHARE else 0
    # A call that never reached the tool may not know what the tool declares.
    latest = sorted(tallies, key=_reached_and_recent, reverse=True)
    costs = [tally.cost for tally in tallies if tally.cost is not None]
    objective = latest[0].objective
    return ToolHealth(
        service=key[0],
        tool=key[1],
        status=None if key[1] == UNKNOWN_TOOL else _status(failed, trials, hanging, objective),
        calls=calls,
        success_rate=ratio(outcomes[Outcome.OK], trials),
        objective=objective,
        failure_lower_bound=lower_bound(failed + hanging, trials + hanging),
        tool_faults=sum(outcomes[outcome] for outcome in TOOL_FAULTS),
        model_mistakes=sum(outcomes[outcome] for outcome in MODEL_MISTAKES),
        cancelled_share=cancelled / calls,
        p95_seconds=p95,
        retry_rate=sum(t.calls for t in tallies if t.retried_automatically or t.retried_by_model)
        / calls,
        automatic_retry_rate=sum(t.calls for t in tallies if t.retried_automatically) / calls,
        model_retry_rate=sum(t.calls for t in tallies if t.retried_by_model) / calls,
        cache_hit_rate=ratio(
            sum(t.calls for t in tallies if t.cache_hit),
            sum(t.calls for t in tallies if t.cache_hit is not None),
        ),
        mean_output_chars=ratio(
            sum(t.output_chars or 0 for t in tallies), sum(t.returned for t in tallies)
        ),
        # Rounded, because the order of a parallel sum changes its last digits.
        cost=float(f"{sum(costs):.10g}") if costs else None,
        outcomes=outcomes,
        category=next((tally.category for tally in latest if tally.category), None),
        risk=next((tally.risk for tally in latest if tally.risk), None),
        first_call_at=min(tally.first_call_at for tally in tallies),
        last_call_at=max(tally.last_call_at for tally in tallies),
        previous=previous,
    )


def _reached_and_recent(tally: Tally) -> tuple[bool, datetime, float]:
    reached = tally.outcome not in MODEL_MISTAKES and tally.outcome != Outcome.DENIED
    return reached, tally.last_call_at, tally.objective


def _status(failed: int, trials: int, hanging: int, objective: float) -> Status | None:
    if hanging or chance_of_at_least(failed, trials, 1 - objective) < _CREDIBLE_CHANCE:
        return "unhealthy"
    if not trials:
        return None
    return "watch" if (trials - failed) / trials < objective else "healthy"


def _worst_first(row: ToolHealth) -> tuple[bool, bool, float, int, str, str]:
    return (
        row.tool == UNKNOWN_TOOL,
        row.status != "unhealthy",
        -row.failure_lower_bound,
        -row.calls,
        row.service,
        row.tool,
    )


def _p95(session: Session, scope: Scope) -> dict[ToolKey, float | None]:
    where, params = within(session, scope)
    sql = f"""
        SELECT service, tool, {session.dialect.quantile("duration_seconds", 0.95)}
        FROM calls WHERE {where} AND {IS_TIMED} GROUP BY service, tool"""
    return {(service, tool): p95 for service, tool, p95 in session.query(sql, params)}


def _previous(session: Session, scope: Scope) -> dict[ToolKey, PreviousPeriod]:
    where, params = within(session, scope)
    sql = f"""
        SELECT service, tool, outcome, count(*)
        FROM calls WHERE {where} GROUP BY service, tool, outcome"""
    outcomes: defaultdict[ToolKey, Counter[str]] = defaultdict(Counter)
    for service, tool, outcome, calls in session.query(sql, params):
        outcomes[_row_key(service, tool, outcome)][outcome] += calls
    p95 = _p95(session, scope) if outcomes else {}
    return {
        key: PreviousPeriod(
            calls=counts.total(),
            success_rate=ratio(
                counts[Outcome.OK], sum(counts[outcome] for outcome in {Outcome.OK, *FAILURES})
            ),
            p95_seconds=p95.get(key),
        )
        for key, counts in outcomes.items()
    }
