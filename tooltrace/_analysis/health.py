"""Computes each tool's figures over a period. `assessment` then adds what the findings say."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from tooltrace import _config
from tooltrace._analysis import wording
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import IS_INFERRED, IS_TIMED, scope_sql, value_sql
from tooltrace._analysis.stats import binomial_p_value, ratio, wilson_lower_bound
from tooltrace._errors import InputError
from tooltrace._model.record import (
    DEFAULT_OBJECTIVE,
    FAILURES,
    INTERRUPTED,
    MODEL_MISTAKES,
    TOOL_FAULTS,
    UNANSWERED,
    UNKNOWN_TOOL,
    Outcome,
    Risk,
)
from tooltrace._store import Session

# A caller's deadline arrives as a cancellation, so above this share a tool is taken to hang.
MAX_CANCELLED_SHARE = 0.10
IS_ABANDONED = f"(outcome = 'cancelled' AND coalesce(outcome_rule, '') != '{INTERRUPTED}')"
IS_UNANSWERED = f"(outcome = 'cancelled' AND coalesce(outcome_rule, '') = '{UNANSWERED}')"
_ALPHA = 0.025
# Expected errors count against a tool when they are over this share of its calls. Among a few calls
# that happens by chance, so they must also be significantly over an everyday share.
MAX_EXPECTED_SHARE = 1 / 3
_EVERYDAY_EXPECTED_SHARE = 0.25

# "watch" is under its objective, but by no more than luck could explain.
Status = Literal["unhealthy", "watch", "healthy"]
ToolKey = tuple[str, str]
# A tool, and a value of the key that rows are split by.
_RowKey = tuple[str, str, str | None]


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
    # Why it is unhealthy, in a sentence.
    reason: str | None = None
    # The value of the key that the rows were split by.
    group: str | None = None
    output_tokens: int | None = None
    p95_objective: float | None = None
    # Whether `p95_seconds` is only an upper bound.
    duration_inferred: bool = False
    # The servers whose tools of this name the row adds together.
    mcp_servers: tuple[str, ...] = ()
    # Errors where the tool worked and its answer was "no". `tool_faults` leaves them out.
    expected_errors: int = 0


class _P95(NamedTuple):
    seconds: float | None = None
    is_inferred: bool = False


class _CallGroup(NamedTuple):
    """The calls of one tool that are alike in every field from `outcome` to `risk`."""

    service: str
    tool: str
    group: str | None
    outcome: str
    expected: bool | None
    # The rule by which cancelled calls were cancelled.
    cancelled_by: str | None
    retried_automatically: bool
    retried_by_model: bool
    cache_hit: bool | None
    mcp_server: str | None
    objective: float
    category: str | None
    risk: Risk | None
    calls: int
    returned: int
    output_chars: int | None
    output_tokens: int | None
    cost: float | None
    first_call_at: datetime
    last_call_at: datetime


def measure(
    session: Session, scope: Scope, *, by: str | None = None, compare: bool = True
) -> list[ToolHealth]:
    """Return each tool's figures, with a status that rests on them alone, worst first.

    `compare` fills in `previous`, which reads the period before the scope as well.
    """
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise InputError(f"by must be a field such as release, or an attribute's name, not {by!r}")
    file = _config.load_file()
    row, source, params = _row_sql(session, scope, by)
    # Few aggregates over many groups cost far less than a filtered aggregate for each figure.
    alike = """outcome, expected, CASE WHEN outcome = 'cancelled' THEN outcome_rule END,
        attempts > 1, retry_of IS NOT NULL, cache_hit, mcp_server, objective, category, risk"""
    sql = f"""
        SELECT {row}, {alike}, count(*), count(output_chars), sum(output_chars),
            sum(output_tokens), sum(cost), min(started_at), max(started_at)
        FROM {source} GROUP BY service, tool, row_group, {alike}"""
    parts: defaultdict[_RowKey, list[_CallGroup]] = defaultdict(list)
    for part in map(_CallGroup._make, session.query(sql, params)):
        parts[_row_key(*part[:4])].append(part)
    if not parts:
        return []
    p95 = _read_p95(session, scope, by)
    earlier = scope.previous() if compare else None
    previous = _read_previous(session, earlier, by, p95) if earlier else {}
    rows = [
        _health_row(key, alike, p95.get(key, _P95()), previous.get(key), file.rules_for(key[1]))
        for key, alike in parts.items()
    ]
    return sorted(rows, key=worst_first)


def failures(row: ToolHealth) -> int:
    """Return how many of the row's calls failed, expected errors included."""
    return row.tool_faults + row.expected_errors + row.model_mistakes


def has_own_objective(objective: float, rules: _config.ToolRules) -> bool:
    """Say whether the user set a tool's objective, which then holds for expected errors too."""
    return objective != DEFAULT_OBJECTIVE or rules.objective is not None


def are_too_many_expected(expected_errors: int, trials: int) -> bool:
    """Say whether expected errors are so many that they count against any tool."""
    return (
        expected_errors > MAX_EXPECTED_SHARE * trials
        and binomial_p_value(expected_errors, trials, _EVERYDAY_EXPECTED_SHARE) < _ALPHA
    )


def abandoned_calls(row: ToolHealth) -> int:
    """Return how many calls the caller stopped waiting for. A user's interruption is not one."""
    return round(row.cancelled_share * row.calls)


def judged_calls(row: ToolHealth) -> int:
    """Return how many calls count for or against the success rate."""
    return row.outcomes[Outcome.OK] + failures(row)


def _row_sql(session: Session, scope: Scope, by: str | None) -> tuple[str, str, dict[str, object]]:
    """Return the SQL to select a row's key, the SQL to follow FROM, and their parameters."""
    where, params = scope_sql(session, scope)
    group = "nullif('', '')" if by is None else value_sql(session, by, "by")
    return f"service, tool, {group} AS row_group", f"calls WHERE {where}", params | {"by": by}


def _row_key(service: str, tool: str, group: str | None, outcome: str) -> _RowKey:
    """Return the key of a call's row. All calls to unknown names share the row `_unknown`."""
    return service, UNKNOWN_TOOL if outcome == Outcome.UNKNOWN_TOOL else tool, group


def _health_row(
    key: _RowKey,
    parts: list[_CallGroup],
    p95: _P95,
    previous: PreviousPeriod | None,
    rules: _config.ToolRules,
) -> ToolHealth:
    """Add up the groups of one row's calls into its figures and its status."""
    outcomes = {outcome.value: 0 for outcome in Outcome}
    for part in parts:
        outcomes[part.outcome] += part.calls
    calls = sum(outcomes.values())
    interrupted = sum(part.calls for part in parts if part.cancelled_by == INTERRUPTED)
    cancelled = outcomes[Outcome.CANCELLED] - interrupted
    failed = sum(outcomes[outcome] for outcome in FAILURES)
    expected = sum(part.calls for part in parts if part.expected)
    trials = outcomes[Outcome.OK] + failed
    hanging = cancelled if cancelled / calls > MAX_CANCELLED_SHARE else 0
    # A call that never reached the tool may not know what the tool declares.
    latest = sorted(parts, key=_declaration_rank, reverse=True)
    costs = [part.cost for part in parts if part.cost is not None]
    tokens = [part.output_tokens for part in parts if part.output_tokens is not None]
    # What the code declared wins over the file.
    objective = latest[0].objective
    if objective == DEFAULT_OBJECTIVE and rules.objective is not None:
        objective = rules.objective
    if not (has_own_objective(objective, rules) or are_too_many_expected(expected, trials)):
        failed -= expected
    row = ToolHealth(
        service=key[0],
        tool=key[1],
        status=None if key[1] == UNKNOWN_TOOL else _status(failed, trials, hanging, objective),
        calls=calls,
        success_rate=ratio(outcomes[Outcome.OK], trials),
        objective=objective,
        failure_lower_bound=wilson_lower_bound(failed + hanging, trials + hanging),
        tool_faults=sum(outcomes[outcome] for outcome in TOOL_FAULTS) - expected,
        expected_errors=expected,
        model_mistakes=sum(outcomes[outcome] for outcome in MODEL_MISTAKES),
        cancelled_share=cancelled / calls,
        p95_seconds=p95.seconds,
        retry_rate=sum(t.calls for t in parts if t.retried_automatically or t.retried_by_model)
        / calls,
        automatic_retry_rate=sum(t.calls for t in parts if t.retried_automatically) / calls,
        model_retry_rate=sum(t.calls for t in parts if t.retried_by_model) / calls,
        cache_hit_rate=ratio(
            sum(t.calls for t in parts if t.cache_hit),
            sum(t.calls for t in parts if t.cache_hit is not None),
        ),
        mean_output_chars=ratio(
            sum(t.output_chars or 0 for t in parts), sum(t.returned for t in parts)
        ),
        # Rounded, because the order of a parallel sum changes its last digits.
        cost=float(f"{sum(costs):.10g}") if costs else None,
        outcomes=outcomes,
        category=next((part.category for part in latest if part.category), rules.category),
        risk=next((part.risk for part in latest if part.risk), None),
        first_call_at=min(part.first_call_at for part in parts),
        last_call_at=max(part.last_call_at for part in parts),
        previous=previous,
        group=key[2],
        output_tokens=sum(tokens) if tokens else None,
        p95_objective=rules.p95_objective,
        duration_inferred=p95.is_inferred,
        mcp_servers=tuple(sorted({part.mcp_server for part in parts if part.mcp_server})),
    )
    if row.status != "unhealthy":
        return row
    unanswered = sum(part.calls for part in parts if part.cancelled_by == UNANSWERED)
    return msgspec.structs.replace(row, reason=_unhealthy_reason(row, unanswered))


def _unhealthy_reason(row: ToolHealth, unanswered: int) -> str:
    """Return the sentence that says why a row is unhealthy."""
    if row.cancelled_share > MAX_CANCELLED_SHARE and 2 * unanswered > abandoned_calls(row):
        return (
            f"The model got no result for {unanswered:,} of {wording.plural(row.calls, 'call')}, "
            "so it may be raising an exception that ends the loop."
        )
    if row.cancelled_share > MAX_CANCELLED_SHARE:
        return (
            f"The caller stopped waiting for {abandoned_calls(row):,} of "
            f"{wording.plural(row.calls, 'call')}, so it may be hanging."
        )
    return (
        f"{failures(row):,} of {wording.plural(judged_calls(row), 'call')} failed, against an "
        f"objective of {wording.objective(row.objective)} success."
    )


def _declaration_rank(part: _CallGroup) -> tuple[bool, datetime, float]:
    """Rank a group by how far its objective, category and risk can be trusted.

    Calls that reached the tool rank highest, and among them the latest.
    """
    reached = part.outcome not in MODEL_MISTAKES and part.outcome != Outcome.DENIED
    return reached, part.last_call_at, part.objective


def _status(failed: int, trials: int, hanging: int, objective: float) -> Status | None:
    """Return a tool's status, or None if it has no call to judge by.

    It is unhealthy if it hangs, or if a binomial test puts its failures over what the objective
    allows.
    """
    if hanging or binomial_p_value(failed, trials, 1 - objective) < _ALPHA:
        return "unhealthy"
    if not trials:
        return None
    return "watch" if (trials - failed) / trials < objective else "healthy"


def worst_first(row: ToolHealth) -> tuple[bool, bool, float, int, str, str, str]:
    """Return a row's sort key: unhealthy tools first, then by the lower bound of their failures."""
    return (
        row.tool == UNKNOWN_TOOL,
        row.status != "unhealthy",
        -row.failure_lower_bound,
        -row.calls,
        row.service,
        row.tool,
        row.group or "",
    )


def _read_p95(session: Session, scope: Scope, by: str | None) -> dict[_RowKey, _P95]:
    """Return each row's P95 duration, and whether any of its durations was only inferred."""
    row, source, params = _row_sql(session, scope, by)
    sql = f"""
        SELECT {row}, {session.dialect.quantile("duration_seconds", 0.95)}, max({IS_INFERRED})
        FROM {source} AND {IS_TIMED} GROUP BY service, tool, row_group"""
    return {
        (service, tool, group): _P95(seconds, bool(is_inferred))
        for service, tool, group, seconds, is_inferred in session.query(sql, params)
    }


def _read_previous(
    session: Session, scope: Scope, by: str | None, later: dict[_RowKey, _P95]
) -> dict[_RowKey, PreviousPeriod]:
    """Return each row's figures in the earlier period `scope`. `later` has the current P95s."""
    row, source, params = _row_sql(session, scope, by)
    sql = f"""
        SELECT {row}, outcome, count(*) FROM {source} GROUP BY service, tool, row_group, outcome"""
    outcomes: defaultdict[_RowKey, Counter[str]] = defaultdict(Counter)
    for service, tool, group, outcome, calls in session.query(sql, params):
        outcomes[_row_key(service, tool, group, outcome)][outcome] += calls
    # An upper bound and a measurement cannot be compared.
    p95 = {
        key: earlier.seconds
        for key, earlier in (_read_p95(session, scope, by) if outcomes else {}).items()
        if earlier.is_inferred == later.get(key, earlier).is_inferred
    }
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
