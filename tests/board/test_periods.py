"""Choosing a period, for a viewer in New York while the board runs in Tokyo."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from support.board import (
    board_of,
    choose,
    follow,
    go,
    new_tab,
    query_of,
    visit,
    wait_until_drawn,
)
from support.processes import wait_for
from support.stores import fill_store, make_record

ZONE = ZoneInfo("America/New_York")
# A call every ten minutes through the 25 hours of the day on which the clocks went back.
LONG_DAY = datetime(2025, 11, 2, 4, tzinfo=UTC)
THAT_DAY = {"since": "2025-11-02T04:00:00Z", "until": "2025-11-03T05:00:00Z"}


@pytest.fixture(scope="module")
def tab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("periods") / "store"
    # The day must not end between making today's call and the first test's look for it.
    wait_for(lambda: datetime.now(ZONE).time() < time(23, 58), timeout=125)
    midnight = datetime.combine(datetime.now(ZONE), time(), ZONE).astimezone(UTC)
    starts = [LONG_DAY + timedelta(minutes=10 * n) for n in range(150)]
    starts += [midnight + timedelta(seconds=n) for n in (-7200, -1, 0)]
    fill_store(folder, [make_record(started_at=at) for at in starts])
    with board_of(folder, env={"TZ": "Asia/Tokyo"}) as (url, _):
        page = new_tab(browser, timezone_id=ZONE.key)
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(f"{url}/calls?live=off")
        wait_until_drawn(page)
        yield page


@pytest.fixture
def page(tab):
    yield tab
    assert not tab.locator("[data-testid=stException]").count()


def expect_calls(page, count):
    expect(page.locator("#count")).to_contain_text(re.compile(rf"of {count} calls?,"))


def type_start(page, text):
    wait_until_drawn(page)
    page.get_by_role("combobox", name="Time range").fill(text)
    page.keyboard.press("Enter")


def pick(page, start, end):
    page.get_by_role("button", name="From and to").click()
    for label, digits in (("From", start), ("To", end)):
        page.get_by_role("spinbutton", name=f"year, {label}").click()
        page.keyboard.type(re.sub(r"\D", "", digits))
        if label == "From":
            page.get_by_text("From", exact=True).click()
    page.get_by_role("button", name="Show this period").click()


def test_today_and_yesterday_are_the_viewers(page):
    visit(page, "calls")
    choose(page, "Time range", "Yesterday")
    expect_calls(page, 2)
    expect(page.get_by_role("combobox", name="Time range")).to_have_value("Yesterday")
    choose(page, "Time range", "Today")
    expect_calls(page, 1)
    expect(page.locator("#calls")).to_contain_text(f"{datetime.now(ZONE).date()} 00:00:00 E")


def test_times_are_shown_in_the_named_zone_or_in_utc(page):
    visit(page, "calls", since="2025-11-02T05:25Z", until="2025-11-02T06:35Z")
    expect(page.locator("#period")).to_contain_text("Times in America/New_York")
    expect(page.locator("#calls")).to_contain_text(re.compile("01:30:00 EST.*01:30:00 EDT", re.S))
    follow(page, "text=Use UTC")
    expect(page.locator("#calls")).to_contain_text(re.compile("06:30:00 UTC.*05:30:00 UTC", re.S))
    follow(page, "nav >> text=Overview")
    expect(page.locator(".marks").first).to_contain_text("06:00")
    follow(page, "text=Use America/New_York")
    expect(page.locator(".marks").first).to_contain_text("01:00")


def test_the_picker_takes_a_period_across_a_clock_change(page):
    visit(page, "calls")
    pick(page, "2025-11-02 00:30", "2025-11-02 03:00")
    expect_calls(page, 21)
    assert query_of(page).items() >= {("until", "2025-11-02T08:00:00Z")}
    expect(page.locator("#period")).to_contain_text("00:30 EDT to 2025-11-02 03:00 EST")


def test_a_typed_start_is_the_viewers_and_keeps_the_end(page):
    visit(page, "calls", **THAT_DAY)
    type_start(page, "2025-11-02 23:00")
    expect_calls(page, 6)
    assert query_of(page) == THAT_DAY | {"since": "2025-11-03T04:00:00Z", "live": "off"}


def test_text_that_is_ambiguous_is_refused_and_the_page_stays(page):
    visit(page, "calls", **THAT_DAY)
    for text, cause in {
        "2025-11-02 12:00-18:00": "looks like a range",
        "2025-11-02 01:30": "happened twice",
        "2025-11-04": "must be before the end",
        "<b>soon</b>": "not '<b>soon</b>'",
    }.items():
        type_start(page, text)
        expect(page.locator("#refusal")).to_contain_text(cause)
        expect_calls(page, 150)
        assert query_of(page) == THAT_DAY | {"live": "off"}
    follow(page, "text=Show up to now")
    assert not page.locator("#refusal").count()


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("since=2025-11-02T12:00+08:00&until=2025-11-02T13:00+08:00", 6),
        ("until=2025-11-03T05:00Z", 144),
        # With no zone, a link's time is the server's.
        ("since=2025-11-02T12:00&until=2025-11-02T13:30", 3),
    ],
)
def test_addresses_as_people_write_them(page, query, count):
    go(page, f"/calls?live=off&{query}")
    expect_calls(page, count)


def test_a_call_is_shown_whatever_the_period(page):
    visit(page, "calls", **THAT_DAY)
    follow(page, "#calls a")
    visit(page, "call", id=query_of(page)["id"], until="2020-01-01")
    expect(page.locator("#call")).to_contain_text("2025-11-02 23:50:00 EST")


def test_a_copied_link_holds_still(page):
    visit(page, "calls", since="7d", search="search")
    page.get_by_text("Copy a link to these exact times").click()
    expect(page.locator("#copied")).to_have_text("Link copied")
    go(page, page.evaluate("navigator.clipboard.readText()"))
    since, until = (datetime.fromisoformat(query_of(page)[end]) for end in ("since", "until"))
    assert (until - since, query_of(page)["search"]) == (timedelta(days=7), "search")
    expect_calls(page, 3)


def test_dragging_on_a_chart_zooms(page):
    visit(page, **THAT_DAY)
    page.locator(".marks").first.scroll_into_view_if_needed()
    page.wait_for_timeout(500)
    # One bar an hour.
    first, last = (page.locator(".mark-rect path").nth(n).bounding_box() for n in (6, 11))
    page.mouse.move(first["x"], first["y"] + 20)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"], first["y"] + 30, steps=3)
    page.mouse.up()
    wait_until_drawn(page)
    for end, hours in (("since", 6), ("until", 12)):
        chosen = datetime.fromisoformat(query_of(page)[end])
        assert abs(chosen - LONG_DAY - timedelta(hours=hours)) < timedelta(minutes=15)
