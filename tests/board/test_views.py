"""The data behind the pages."""

import csv
import io
import json
import random
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from store.fleet_server import export, fleet_in

from support import two_releases
from support.board import board_of, go, new_tab, show_charts
from support.stores import fill_store, make_record
from tooltrace._analysis.arguments import failing_contrasts, slow_contrasts
from tooltrace._analysis.calls import CallFilter
from tooltrace._analysis.scope import Scope
from tooltrace._analysis.views import call_list
from tooltrace._analysis.views.buckets import MAX_BUCKETS, TimeBuckets
from tooltrace._analysis.views.call_list import older_calls
from tooltrace._analysis.views.conversation import recent_conversations, timeline
from tooltrace._analysis.views.export import as_csv
from tooltrace._analysis.views.filter_options import segment_values, service_names, tool_keys
from tooltrace._analysis.views.overview import overview
from tooltrace._analysis.views.series import tool_series
from tooltrace._analysis.views.tool import tool_page
from tooltrace._store import open_store

START = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=1)
EVERYTHING = Scope()
NEW_YORK = ZoneInfo("America/New_York")


def at(seconds, **fields):
    return make_record(started_at=START + timedelta(seconds=seconds), **fields)


def answer(store, records, view, *arguments):
    with fill_store(store, records).session() as session:
        return view(session, *(arguments or [EVERYTHING]))


def traffic(count, trouble, seed=0, **fields):
    """Calls with varied arguments. `trouble` returns the fields that depend on them."""
    chance = random.Random(seed)
    for number in range(count):
        arguments = {
            "id": f"order-{number}",
            "limit": chance.randrange(1000),
            "where": {"region": chance.choice(["eu", "us", "中国", "br"])},
        }
        if chance.random() < 0.8:
            arguments["date"] = 20260301 if chance.random() < 0.3 else f"day {number}"
        text = json.dumps(arguments, ensure_ascii=False)
        yield at(number, arguments=text, **fields | trouble(arguments, chance))


def fails_if(condition):
    return lambda arguments, chance: {
        "outcome": "error" if condition(arguments) or chance.random() < 0.03 else "ok"
    }


@given(st.floats(0, 2e9), st.floats(0, 1e9), st.timezones())
def test_buckets_cover_any_period_in_a_readable_number(start, length, zone):
    first, last = (datetime.fromtimestamp(moment, UTC) for moment in (start, start + length))
    buckets = TimeBuckets.for_period(first, last, zone)
    assert buckets.start_of(0) <= first < buckets.start_of(1)
    assert buckets.start_of(buckets.count - 1) <= last < buckets.start_of(buckets.count)
    assert buckets.count <= MAX_BUCKETS + 2


def around_midnights(first_day):
    """The first and the last second of 40 days in New York, where the clocks change in them."""
    midnights = [(first_day + timedelta(days)).astimezone(UTC) for days in range(41)]
    starts = [*midnights[:-1], *(midnight - timedelta(seconds=1) for midnight in midnights[1:])]
    return [make_record(started_at=start) for start in starts]


@pytest.mark.parametrize("month", [3, 10])
def test_daily_buckets_follow_the_clock_through_a_change(store, month):
    records = around_midnights(datetime(2025, month, 1, tzinfo=NEW_YORK))
    view = answer(store, records, partial(overview, zone=NEW_YORK))
    assert view.outcomes["ok"] == [2] * 40


def test_a_tools_series_follow_the_definitions_of_the_table(store):
    view = answer(
        store,
        [
            at(0, duration_seconds=0.01, cache_hit=True, output_chars=10, release="1"),
            at(0.2, duration_seconds=2.0, cache_hit=False, output_chars=30, attempts=2, cost=0.5),
            at(0.4, duration_seconds=99.0, outcome="invalid_args", invalid_fields=("a", "b")),
            at(0.6, duration_seconds=99.0, outcome="denied"),
            at(2, duration_seconds=3.0, outcome="timeout", retry_of="x", release="2"),
        ],
        tool_page,
    )
    series = view.series
    assert series.outcomes["ok"] == [2, 0, 0]
    assert series.success_rate == [2 / 3, None, 0]
    assert (series.p50_seconds, series.p99_seconds) == ([0.01, None, 3], [2, None, 3])
    assert series.automatic_retry_rate == [0.25, None, 0]
    assert series.model_retry_rate == [0, None, 1]
    assert (series.cache_hit_rate, series.cost) == ([0.5, None, None], [0.5, None, None])
    assert series.mean_output_chars == [20, None, None]
    assert (view.latency.hit_p50_seconds, view.latency.miss_p50_seconds) == (0.01, 2)
    assert [(change.before, change.after) for change in view.changes] == [("1", "2")]
    assert [(one.field, one.calls) for one in view.invalid_fields] == [("a", 1), ("b", 1)]


def test_trends_account_for_every_call_and_invented_names_share_one(store):
    invented = [at(n, tool=f"made_up_{n}", outcome="unknown_tool") for n in range(5)]
    view = answer(store, [*traffic(500, fails_if(lambda a: a["limit"] > 700)), *invented], overview)
    assert (view.calls, view.tools) == (505, 1)
    for row in view.rows:
        points = view.trends[row.service, row.tool]
        assert sum(point.calls for point in points) == row.calls
        assert sum(point.failures for point in points) == row.calls - row.outcomes["ok"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (lambda a: a["where"]["region"] == "中国", ("where.region", "=", '"中国"')),
        (lambda a: "date" not in a, ("date", "is", "missing")),
        (lambda a: isinstance(a.get("date"), str), ("date", "is", "text")),
    ],
)
def test_the_value_behind_failures_is_named(store, condition, expected):
    found = answer(store, traffic(400, fails_if(condition)), failing_contrasts)
    assert [contrast[:3] for contrast in found] == [expected]


def test_the_range_behind_slow_calls_is_named(store):
    records = traffic(400, lambda a, _: {"duration_seconds": 5.0 if a["limit"] > 800 else 0.1})
    slow_from, [found] = answer(store, records, slow_contrasts)
    assert (slow_from, found.field, found.relation) == (5, "limit", "≥")
    assert 800 < int(found.value) < 830


def test_trouble_by_chance_is_not_blamed_on_arguments(store):
    def by_chance(_, chance):
        outcome = "error" if chance.random() < 0.2 else "ok"
        return {"outcome": outcome, "duration_seconds": chance.lognormvariate(0, 1)}

    records = [r for seed in range(20) for r in traffic(80, by_chance, seed, tool=str(seed))]
    with fill_store(store, records).session() as session:
        for seed in range(20):
            assert not failing_contrasts(session, Scope(tool=str(seed)))
            assert not slow_contrasts(session, Scope(tool=str(seed)))[1]


def test_a_timeline_nests_and_marks_retries_and_repeats(store):
    same = {"conversation_id": "c", "arguments_hash": "h", "output_hash": "o"}
    records = [
        at(0, id="first", outcome="error", conversation_id="c"),
        at(1, id="retry", retry_of="first", **same),
        at(2, id="repeat", **same),
        at(3, id="child", parent_id="retry", conversation_id="c"),
        at(4, id="ring 1", parent_id="ring 2", conversation_id="c"),
        at(5, id="ring 2", parent_id="ring 1", conversation_id="c"),
        at(6, id="elsewhere", conversation_id="d"),
    ]
    steps = answer(store, records, timeline, "c").steps
    assert [(s.call.id, s.depth, s.retries, s.repeats, s.has_same_result) for s in steps] == [
        ("first", 0, None, None, False),
        ("retry", 0, 1, None, False),
        ("child", 1, None, None, False),
        ("repeat", 0, None, 2, True),
        ("ring 1", 0, None, None, False),
        ("ring 2", 1, None, None, False),
    ]


@pytest.mark.parametrize("text", ['say "hi"', "C:\\new", "two\nlines", "北京/海淀"])
@pytest.mark.parametrize("field", ["arguments", "output_preview"])
def test_a_search_finds_a_value_however_json_escapes_it(store, field, text):
    forms = [json.dumps({"a": text}, ensure_ascii=is_ascii) for is_ascii in (True, False)]
    records = [at(0, **{field: form}) for form in [*forms, '{"a":"other"}']]
    page = answer(store, records, call_list.call_page, EVERYTHING, CallFilter(search=text), 1)
    assert page.records[::-1] == records[:2]


def test_a_long_search_goes_back_in_stages_and_misses_nothing(store, monkeypatch):
    monkeypatch.setattr(call_list, "SEARCHED_CALLS", 100)
    records = [at(n // 3, output_preview="needle" if n % 4 else "hay") for n in range(350)]
    scope, number, seen = EVERYTHING, 1, []
    with fill_store(store, records).session() as session:
        while True:
            page = call_list.call_page(session, scope, CallFilter(search="needle"), number)
            seen += page.records
            if page.has_more:
                number += 1
            elif page.searched_since:
                scope, number = Scope(until=page.searched_since), 1
            else:
                break
    assert scope != EVERYTHING
    assert seen == [record for record in records[::-1] if record.output_preview == "needle"]


@given(st.sampled_from(["", "=", "+", "-", "@", "\t", "\r", " =", "＝"]), st.text(min_size=1))
def test_no_exported_cell_is_a_formula_and_no_text_is_lost(start, rest):
    text = start + rest
    data = b"".join(as_csv([make_record(tool=text, arguments='{"城市":1}')]))
    [row] = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    assert row["tool"] in (text, f"'{text}")
    assert not row["tool"].lstrip().startswith(tuple("=+-@＝"))
    assert row["arguments"] == '{"城市":1}'


def test_clickhouse_gives_the_same_pages_and_its_password_never_shows(store, tmp_path, browser):
    def trouble(arguments, chance):
        fails = arguments["where"]["region"] == "br"
        return {
            "outcome": "invalid_args" if fails else "ok",
            "invalid_fields": ("where",) * fails,
            "duration_seconds": 2.0 if arguments["limit"] > 800 else 0.25,
            "cache_hit": chance.choice([True, False, None]),
            "error_message": json.dumps({"path": 'C:\\"a"'}) if fails else None,
            "release": f"1.{arguments['limit'] % 2}",
            "attributes": {"seats": arguments["limit"] % 3},
            "conversation_id": f"c{arguments['limit'] % 3}",
        }

    def pages(opened):
        with opened.session() as session:
            detail = tool_page(session, EVERYTHING, "seats")
            assert len(detail.breakdown.rows) == 3
            summary = overview(session, EVERYTHING)
            listed = call_list.call_page(session, EVERYTHING, CallFilter(search="中国"), 1)
            quoted = call_list.call_page(session, EVERYTHING, CallFilter(search='c:\\"a"'), 99)
            assert {record.outcome for record in quoted.records} == {"invalid_args"}
            edges = tuple(int(START.timestamp()) + n for n in (0, 60, 150, 210, 270))
            uneven = tool_series(session, EVERYTHING, TimeBuckets(edges, 60)).outcomes
            assert list(map(sum, zip(*uneven.values(), strict=True))) == [60, 90, 60, 30]
            assert older_calls(session, Scope(since=START + timedelta(seconds=7))) == (7, False)
            return msgspec.to_builtins(
                [
                    [summary.outcomes, summary.p95_seconds, list(summary.trends.values())],
                    [detail.series, detail.latency, detail.invalid_fields],
                    [detail.failing, detail.slow],
                    [record.id for record in listed.records],
                    [step.call.id for step in timeline(session, "c1").steps],
                    recent_conversations(session, EVERYTHING),
                    service_names(session, EVERYTHING) + tool_keys(session, EVERYTHING),
                    [segment_values(session, EVERYTHING), detail.releases, detail.breakdown],
                ]
            )

    records = list(traffic(240, trouble))
    with fleet_in(tmp_path / "fleet") as fleet:
        fleet.create("board")
        fleet.add_view("board")
        export(records, fleet.otlp_endpoint("board"))
        assert pages(open_store(fleet.url("board"))) == pages(fill_store(store, records))
        shop = two_releases.shop(store)
        export(shop.calls, fleet.otlp_endpoint("board"), shop.offers)
        with board_of(fleet.url("board")) as (url, _):
            page = new_tab(browser)
            page.goto(f"{url}/running")
            page.get_by_text("ClickHouse knows only finished calls").wait_for()
            show_charts(page, False)
            go(page, "/tool?tool=find_order")
            page.locator(".revision >> text=Better").wait_for()
            assert "P95, approximate" in page.locator("#summary").inner_text()
            # The queries of the other pages have been compared above.
            for address, shown in {
                "/calls?search=中国&where.release=1.1": "#calls",
                "/tools": "#confused >> text=20 conversations",
                "/compare?old=1.0&new=1.1": "#verdicts tr:has-text('pay') >> text=Worse",
                "/compare?by=seats": "#verdicts",
                "/affected?tool=pay&outcome=error": "h1 >> text=30 conversations",
                f"/call?id={records[0].id}": ".record",
            }.items():
                go(page, address)
                page.locator(shown).wait_for()
                assert "s3cret" not in page.content()
            page.close()
