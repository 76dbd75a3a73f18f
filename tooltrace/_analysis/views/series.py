"""Computes figures over time. Each series has a value, or None, for every bucket."""

from collections.abc import Iterable

import msgspec

from tooltrace._analysis.scope import Scope
from tooltrace._analysis.sql import IS_TIMED, scope_sql
from tooltrace._analysis.stats import ratio
from tooltrace._analysis.views.buckets import TimeBuckets
from tooltrace._model.record import FAILURES, Outcome
from tooltrace._store import Dialect, Session

Values = list[float | None]
# Among the outcomes, this series holds the expected errors, and "error" holds the others.
EXPECTED_SERIES = "expected error"


class ToolTimeSeries(msgspec.Struct, frozen=True, kw_only=True):
    outcomes: dict[str, Values]
    success_rate: Values
    p50_seconds: Values
    p95_seconds: Values
    p99_seconds: Values
    automatic_retry_rate: Values
    model_retry_rate: Values
    cache_hit_rate: Values
    hit_p50_seconds: Values
    miss_p50_seconds: Values
    mean_output_chars: Values
    p95_output_chars: Values
    cost: Values


class LatencyPercentiles(msgspec.Struct, frozen=True, kw_only=True):
    """Latency percentiles over the whole scope. P95 is in `ToolHealth`."""

    p50_seconds: float | None
    p99_seconds: float | None
    hit_p50_seconds: float | None
    miss_p50_seconds: float | None


def tool_series(session: Session, scope: Scope, buckets: TimeBuckets) -> ToolTimeSeries:
    """Return every series that the Tool page can chart."""
    where, params = scope_sql(session, scope)
    bucket = buckets.index_sql(session.dialect)
    counts = session.query(
        f"""SELECT {bucket} AS bucket, outcome, expected, count(*)
        FROM calls WHERE {where} GROUP BY bucket, outcome, expected""",
        params,
    )
    outcomes = outcome_series(buckets, counts)
    figures = _aggregates_sql(session.dialect)
    sql = f"""
        SELECT {bucket} AS bucket, {", ".join(figures.values())}
        FROM calls WHERE {where} GROUP BY bucket"""
    series: dict[str, Values] = {name: [None] * buckets.count for name in figures}
    for index, *values in session.query(sql, params):
        for name, value in zip(figures, values, strict=True):
            series[name][index] = value
    return ToolTimeSeries(outcomes=outcomes, success_rate=success_series(outcomes), **series)


def latency_percentiles(session: Session, scope: Scope) -> LatencyPercentiles:
    where, params = scope_sql(session, scope)
    figures, names = _aggregates_sql(session.dialect), LatencyPercentiles.__struct_fields__
    sql = f"SELECT {', '.join(figures[name] for name in names)} FROM calls WHERE {where}"
    return LatencyPercentiles(**dict(zip(names, session.query(sql, params)[0], strict=True)))


def outcome_series(
    buckets: TimeBuckets, counts: Iterable[tuple[int, str, bool | None, int]]
) -> dict[str, Values]:
    """Return a series of counts for each outcome.

    Each row of `counts` has a bucket's index, an outcome, whether it was expected, and a count.
    """
    names = [*(outcome.value for outcome in Outcome), EXPECTED_SERIES]
    series: dict[str, Values] = {name: [0] * buckets.count for name in names}
    for index, outcome, is_expected, count in counts:
        values = series[EXPECTED_SERIES if is_expected else outcome]
        values[index] = (values[index] or 0) + count
    return series


def success_series(outcomes: dict[str, Values]) -> Values:
    """Return each bucket's success rate, given the result of `outcome_series`."""
    judged = (Outcome.OK, *FAILURES, EXPECTED_SERIES)
    columns = zip(*(outcomes[name] for name in judged), strict=True)
    return [ratio(counts[0], sum(count or 0 for count in counts)) for counts in columns]


def _aggregates_sql(dialect: Dialect) -> dict[str, str]:
    """Return the SQL aggregate for each figure, by its field in `ToolTimeSeries`."""

    def duration(level: float, condition: str = "true") -> str:
        # CASE is cheaper than a filtered aggregate.
        timed = f"CASE WHEN {IS_TIMED} AND {condition} THEN duration_seconds END"
        return dialect.quantile(timed, level)

    def share(condition: str, whole: str = "count(*)") -> str:
        return f"sum(CASE WHEN {condition} THEN 1 ELSE 0 END) / nullif({whole}, 0)"

    return {
        "p50_seconds": duration(0.5),
        "p95_seconds": duration(0.95),
        "p99_seconds": duration(0.99),
        "automatic_retry_rate": share("attempts > 1"),
        "model_retry_rate": share("retry_of IS NOT NULL"),
        "cache_hit_rate": share("cache_hit", "count(cache_hit)"),
        "hit_p50_seconds": duration(0.5, "cache_hit"),
        "miss_p50_seconds": duration(0.5, "NOT cache_hit"),
        "mean_output_chars": "avg(output_chars)",
        "p95_output_chars": dialect.quantile("output_chars", 0.95),
        "cost": "sum(cost)",
    }
