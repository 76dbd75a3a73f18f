"""Choosing a period, looking calls up, and grouping their errors."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.processes import run_python
from support.stores import fill_store, make_record
from support.traffic import at
from tooltrace._analysis import calls as calls_module
from tooltrace._analysis.error_groups import error_groups
from tooltrace._analysis.normalizing import normalize_message
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.fixture
def in_beijing(monkeypatch):
    monkeypatch.setenv("TZ", "CST-8")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ("15m", "2026-03-10T11:45Z"),
        (" 24H ", "2026-03-09T12:00Z"),
        ("1.5d", "2026-03-09T00:00Z"),
        (timedelta(hours=2), "2026-03-10T10:00Z"),
        ("2026-03-01", "2026-02-28T16:00Z"),
        (date(2026, 3, 1), "2026-02-28T16:00Z"),
        ("2026-03-01 14:30", "2026-03-01T06:30Z"),
        ("2026-03-01T14:30+02:00", "2026-03-01T12:30Z"),
        ("2026-03-01 14:30:00 UTC", "2026-03-01T14:30Z"),
        (NOW, "2026-03-10T12:00Z"),
        ("9:00", "2026-03-10T01:00Z"),
        ("23:00", "2026-03-09T15:00Z"),
        ("9999w", "1970-01-01T00:00Z"),
    ],
)
def test_since_takes_ages_dates_and_local_times(since, expected, in_beijing):
    assert Scope.parse(since=since, now=NOW).since == datetime.fromisoformat(expected)


@pytest.mark.parametrize("since", ["", "24", "1M", "-1h", "soon", "2026-13-01", "9" * 30 + "d", 7])
def test_an_unclear_period_is_refused(since):
    with pytest.raises(InputError, match=r"since (must be an age|.* could be minutes or months)"):
        Scope.parse(since=since)


def test_a_backward_period_is_refused():
    with pytest.raises(InputError, match="must be before"):
        Scope.parse(since="1h", until="2h")


def test_a_limit_keeps_the_most_recent_and_lists_them_oldest_first(reader_of):
    records = [make_record(started_at=at(n / 10)) for n in range(10)]
    reader = reader_of(records[::-1])
    assert reader.calls() == reader.calls(limit=0) == records
    assert reader.calls(limit=3) == records[7:]
    assert reader.calls(limit=3, offset=3) == records[4:7]
    assert reader.calls(since=at(0.2), until=at(0.4)) == records[2:4]
    with pytest.raises(InputError, match="limit must be"):
        reader.calls(limit=-1)


@pytest.mark.parametrize("limit", [None, 1, 4, 8, 11, 99])
def test_streaming_gives_each_call_once_across_pages(limit, store, monkeypatch):
    monkeypatch.setattr(calls_module, "_PAGE_CALLS", 4)
    records = [make_record(started_at=at(n // 5 / 10)) for n in range(12)]
    streamed = calls_module.stream_calls(fill_store(store, records), Scope(), limit=limit)
    assert list(streamed) == records[-(limit or 0) :]


def test_filters_pick_calls_and_their_text_is_never_sql(reader_of):
    plain, thread, run, failed, invented, quoted = records = [
        make_record(arguments='{"city":"北京"}'),
        make_record(conversation_id="7", risk="write"),
        make_record(run_id="r", risk="irreversible"),
        make_record(outcome="error", error_type="KeyError", error_message="No Such Order"),
        make_record(outcome="unknown_tool", tool="serch"),
        make_record(tool="x' OR 1=1 --", output_preview="100% $since"),
    ]
    reader = reader_of(records)
    for filters, expected in [
        ({"search": "北京"}, [plain]),
        ({"search": "no such"}, [failed]),
        ({"search": "%"}, [quoted]),
        ({"conversation": 7}, [thread]),
        ({"conversation": "r"}, [run]),
        ({"risk": ["write", "irreversible"]}, [thread, run]),
        ({"outcome": "Error, unknown_tool"}, [failed, invented]),
        ({"outcome": "ok", "error_type": "KeyError"}, []),
        ({"tool": "_unknown"}, [invented]),
        ({"tool": "serch"}, [invented]),
        ({"tool": quoted.tool}, [quoted]),
        ({"id": (run.id, plain.id)}, [plain, run]),
    ]:
        assert reader.calls(**filters) == expected, filters
    with pytest.raises(InputError, match="outcome must be one of ok, error"):
        reader.calls(outcome="failed")


def test_the_reader_loads_no_database_until_it_is_used():
    run_python(
        """
        import sys
        import tooltrace._analysis.reader
        assert not {"duckdb", "rich", "click"} & set(sys.modules)
        """
    )


@pytest.mark.parametrize(
    ("message", "folded"),
    [
        ("total is 1,375.50, but paid 299", "total is <n>, but paid <n>"),
        ("flight HAT030 not available on 2024-05-13", "flight <id> not available on <time>"),
        ("no job deadbeef-12ab-4cde-face-abcdefabcdef", "no job <id>"),
        ("gave up after 30s", "gave up after <n>s"),
        ("订单12345不存在", "订单<n>不存在"),
        ("GET https://a.example/x?q=a,b failed", "GET <url> failed"),
        ("cannot read /srv/data/a.txt: denied", "cannot read <path>: denied"),
        ("can't find 'Hawaii plans', it's gone", "can't find '<value>', it's gone"),
        ("'file_path' is a required property", "'file_path' is a required property"),
        ("no orders 1, 2, 3", "no orders <n>, …"),
        ("Traceback (most recent call last):\n  File 'a'\nKeyError: 'id'\n", "KeyError: 'id'"),
        (None, ""),
    ],
)
def test_folding_drops_the_particulars_and_keeps_the_fault(message, folded):
    assert normalize_message(message) == folded


@given(st.uuids(), st.integers(0), st.text(max_size=300))
def test_messages_that_differ_in_ids_and_numbers_fold_alike(identifier, number, text):
    assert normalize_message(f"order {identifier} has {number} items") == "order <id> has <n> items"
    assert len(normalize_message(text)) <= 200


def test_errors_are_grouped_with_counts_times_and_examples(store):
    def failed(share, message):
        return make_record(outcome="error", error_message=message, started_at=at(share))

    missing = [failed(n / 10, f"no order A{n} in '{'Big' * (n + 1)} shop'") for n in range(5)]
    records = [*missing, failed(0.9, "disk full"), make_record(outcome="denied"), make_record()]
    with fill_store(store, records).session() as session:
        first, second = error_groups(session, Scope())
    assert (first.message, first.count) == ("no order <id> in '<value>'", 5)
    assert (first.first_seen, first.last_seen) == (at(0), at(0.4))
    assert first.examples == tuple(record.id for record in missing[:1:-1])
    assert (second.message, second.count) == ("disk full", 1)
