"""The figures follow their definitions, and the worst tool comes first."""

import math
import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.stores import make_record
from tooltrace import Outcome
from tooltrace._analysis.stats import binomial_p_value, fisher_p_value, wilson_lower_bound


def many(tool, **counts):
    return [make_record(tool=tool, outcome=name) for name, n in counts.items() for _ in range(n)]


def test_every_figure_matches_a_plain_count(reader_of):
    chance = random.Random(1)
    outcomes = [outcome for outcome in Outcome if outcome != "unknown_tool"]
    records = [
        make_record(
            tool=f"t{size}",
            outcome=chance.choice(outcomes) if n else "ok",
            duration_seconds=chance.random() if chance.random() < 0.9 or not n else None,
            attempts=chance.choice((1, 1, 3)),
            retry_of=chance.choice((None, None, "earlier")),
            cache_hit=chance.choice((None, True, False)) if n else True,
            output_chars=chance.choice((None, 0, 7, 900)) if n else 3,
            cost=chance.choice((None, 0.25)) if n else 0.5,
        )
        for size in (1, 2, 19, 20, 21, 60, 137, 500)
        for n in range(size)
    ]
    rows = reader_of(records).health()
    assert len(rows) == 8
    for row in rows:
        own = [record for record in records if record.tool == row.tool]
        count = {outcome.value: sum(r.outcome == outcome for r in own) for outcome in Outcome}
        against = count["error"] + count["timeout"] + count["invalid_args"]
        timed = [r for r in own if r.outcome in ("ok", "error", "timeout", "cancelled")]
        seconds = sorted(r.duration_seconds for r in timed if r.duration_seconds is not None)
        outputs = [r.output_chars for r in own if r.output_chars is not None]
        lookups = [r.cache_hit for r in own if r.cache_hit is not None]
        assert (row.calls, row.outcomes) == (len(own), count)
        assert row.success_rate == count["ok"] / (count["ok"] + against)
        assert row.tool_faults + row.expected_errors == count["error"] + count["timeout"]
        assert row.model_mistakes == count["invalid_args"]
        assert row.cancelled_share == count["cancelled"] / len(own)
        assert row.p95_seconds == seconds[-(-95 * len(seconds) // 100) - 1]
        assert row.retry_rate == sum(r.attempts > 1 or bool(r.retry_of) for r in own) / len(own)
        assert row.automatic_retry_rate == sum(r.attempts > 1 for r in own) / len(own)
        assert row.model_retry_rate == sum(bool(r.retry_of) for r in own) / len(own)
        assert row.cache_hit_rate == sum(lookups) / len(lookups)
        assert row.mean_output_chars == sum(outputs) / len(outputs)
        assert row.cost == sum(r.cost or 0 for r in own)


def test_p95_is_the_nearest_rank_where_that_falls_exactly_on_a_call(reader_of):
    sizes = (20, 40, 60, 100, 140, 380)
    records = [make_record(tool=str(n), duration_seconds=i + 1) for n in sizes for i in range(n)]
    assert {row.calls: row.p95_seconds for row in reader_of(records).health()} == {
        n: n * 95 // 100 for n in sizes
    }


def test_a_figure_that_nothing_counts_towards_is_none(reader_of):
    [row] = reader_of(many("t", denied=2, paused=1)).health()
    assert (row.success_rate, row.p95_seconds, row.status) == (None, None, None)
    assert (row.cache_hit_rate, row.mean_output_chars, row.cost, row.previous) == (None,) * 4


def test_ranking_weighs_the_sample_size(reader_of):
    rows = reader_of(
        many("2 of 3", error=2, ok=1),
        many("2 of 2", error=2),
        many("300 of 1000", error=300, ok=700),
        many("42 of 104", error=42, ok=62),
        many("30 of 53", error=30, ok=23),
        many("1 of 14", error=1, ok=13),
        many("fine", ok=50),
        many("invented", unknown_tool=90) + many("made_up", unknown_tool=9),
    ).health()
    assert [(row.tool, row.status) for row in rows] == [
        ("30 of 53", "unhealthy"),
        ("42 of 104", "unhealthy"),
        ("300 of 1000", "unhealthy"),
        ("2 of 2", "unhealthy"),
        ("2 of 3", "unhealthy"),
        ("1 of 14", "watch"),
        ("fine", "healthy"),
        ("_unknown", None),
    ]
    assert rows[-1].calls == 99


def test_a_tool_is_unhealthy_above_a_tenth_cancelled(reader_of):
    rows = reader_of(
        many("hangs", ok=89, cancelled=11),
        many("stopped", ok=90, cancelled=10),
        many("flaky", ok=96, error=4),
    ).health()
    assert [(row.tool, row.status, row.success_rate) for row in rows] == [
        ("hangs", "unhealthy", 1),
        ("flaky", "healthy", 0.96),
        ("stopped", "healthy", 1),
    ]


def test_the_previous_period_is_as_long_and_just_before(reader_of):
    def ago(minutes, **fields):
        return make_record(started_at=datetime.now(UTC) - timedelta(minutes=minutes), **fields)

    reader = reader_of([ago(10), ago(70, outcome="error"), ago(110, duration_seconds=3), ago(130)])
    [row] = reader.health(since="1h")
    before = row.previous
    assert (row.calls, before.calls, before.success_rate, before.p95_seconds) == (1, 2, 0.5, 3)
    assert reader.health(since="all")[0].previous is None


def test_declarations_come_from_the_latest_call_that_reached_the_tool(reader_of):
    [row] = reader_of(
        [
            make_record(objective=0.5, category="old"),
            make_record(objective=0.99, category="orders", risk="write"),
            make_record(outcome="invalid_args"),
        ]
    ).health()
    assert (row.objective, row.category, row.risk) == (0.99, "orders", "write")


def test_services_are_kept_apart(reader_of):
    reader = reader_of([make_record(service="a"), make_record(service="b", outcome="error")])
    assert [(row.service, row.success_rate) for row in reader.health()] == [("b", 0), ("a", 1)]
    assert [row.service for row in reader.health(service="a")] == ["a"]


@given(st.integers(0, 60), st.integers(0, 60), st.floats(0.001, 0.999))
def test_the_binomial_tail_is_exact(hits, misses, rate):
    n = hits + misses
    exact = sum(math.comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(hits, n + 1))
    assert binomial_p_value(hits, n, rate) == pytest.approx(exact, rel=1e-6)


@given(st.integers(1, 40), st.integers(0, 40), st.integers(0, 40), st.integers(1, 40))
def test_fishers_test_is_exact(hits, misses, other_hits, other_misses):
    n, other, total = hits + misses, other_hits + other_misses, hits + other_hits
    ways = sum(math.comb(n, k) * math.comb(other, total - k) for k in range(hits, total + 1))
    exact = ways / math.comb(n + other, total) if hits * other > other_hits * n else 1
    assert fisher_p_value(hits, n, other_hits, other) == pytest.approx(exact, rel=1e-6)


@given(st.integers(1, 10**6), st.integers(0, 10**6))
def test_the_bound_is_under_the_rate_and_rises_with_evidence(hits, misses):
    n = hits + misses
    assert 0 < wilson_lower_bound(hits, n) < wilson_lower_bound(2 * hits, 2 * n) < hits / n
    assert 0.2 < binomial_p_value(hits, n, hits / n) <= 1
