"""Chromium reads the board. One board, and one tab, serve all these tests."""

import csv
import io
import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import tooltrace
from support.board import (
    board_of,
    follow,
    health_table,
    new_tab,
    open_menu,
    query_of,
    visit,
    wait_until_drawn,
)
from support.processes import free_port, run_python, running, wait_for
from support.stores import fill_store, make_record
from tooltrace._analysis import wording
from tooltrace._model.record import CallEvent

SHOP = """
import functools, time, tooltrace

@tooltrace.traced(risk="read")
@functools.cache
def rate(currency):
    time.sleep(0.01)
    return "7.10"

@tooltrace.traced(risk="irreversible", objective=0.9)
def 退款(order, city):
    rate("CNY")
    return f"错误：订单 {order} 不存在" if city == "北京" else "done"

@tooltrace.traced
def ping(number):
    tooltrace.current_call().retry(OSError("reset"))
    return "pong!"

for order in range(100, 160):
    with tooltrace.conversation(f"ticket {order}"):
        退款(order, "北京" if order % 3 == 0 else "Oslo")
        if order % 10 == 0:
            ping(order)
"""
SLOW_TOOL = """
import tooltrace

@tooltrace.traced
def crawl(site):
    tooltrace.current_call().progress(site)
    print(flush=True)
    input()

crawl(input())
"""
# Nothing listens there, and the tab would report any attempt.
ELSEWHERE = f"http://127.0.0.1:{free_port()}"
MARKUP = f'![x]({ELSEWHERE}/a) <img src="{ELSEWHERE}/b"> **b** :red[r] $x$ {{{{7*7}}}} \'"><hr>'


def marked_up_calls():
    start = datetime.now(UTC) - timedelta(minutes=5)
    names = ("service", "tool", "conversation_id", "agent", "category", "output_preview")
    for number in range(40):
        at, fails = start + timedelta(seconds=number), number % 2
        yield make_record(
            **dict.fromkeys(names, MARKUP),
            id=f"marked-{number}",
            started_at=at,
            release=MARKUP + str(number // 20),
            outcome="invalid_args" if fails else "ok",
            error_type=MARKUP if fails else None,
            error_message=MARKUP if fails else None,
            invalid_fields=(MARKUP,) * fails,
            arguments=json.dumps({MARKUP: MARKUP * fails}),
            attributes={MARKUP: MARKUP},
            events=(CallEvent("progress", at, MARKUP),),
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board") / "store"
    run_python(SHOP, env={"TOOLTRACE_STORE": str(folder), "TOOLTRACE_SERVICE": "shop"})
    many = [make_record(service="many", tool=f"tool_{number:03}") for number in range(300)]
    old = make_record(service="old", started_at=datetime.now(UTC) - timedelta(days=3))
    fill_store(folder, [*marked_up_calls(), *many, old])
    return folder


@pytest.fixture(scope="module")
def tab(browser, folder):
    with board_of(folder) as (url, _):
        # The policy is a second line of defence, and would hide a failure of the first.
        page = new_tab(browser, bypass_csp=True)
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto(f"{url}/?service=shop&live=off")
        wait_until_drawn(page)
        yield page


@pytest.fixture
def page(tab):
    """After every test: nothing broke, nothing overflows, and only the board was fetched from."""
    yield tab
    assert not tab.locator("[data-testid=stException]").count()
    assert tab.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    fetched = {urlsplit(url).netloc for url in tab.requested if url.startswith("http")}
    assert fetched == {urlsplit(tab.url).netloc}


def tooltip_of_a_change(page):
    """Empty if the chart moved from under the pointer, as it does while it settles."""
    page.mouse.move(0, 0)
    page.locator(".mark-text.role-mark text").first.hover()
    return "".join(page.locator("#vg-tooltip-element").all_inner_texts())


def test_the_table_agrees_with_the_calls_made(page, folder):
    visit(page, service="shop")
    rows = health_table(page)
    p95 = {row.tool: row.p95_seconds for row in tooltrace.read(folder).health(service="shop")}
    assert [row.pop("p95") for row in rows] == [wording.duration(p95[r["tool"]]) for r in rows]
    assert all(int(row.pop("tokens")) >= int(row["calls"]) for row in rows)
    assert [list(row.values()) for row in rows] == [
        # tool, calls, success, retried, cache hits, output
        ["退款", "60", "66.7%", "0%", "-", "7"],
        ["rate", "60", "100%", "0%", "98.3%", "4"],
        ["ping", "6", "100%", "100%", "-", "5"],
    ]
    expect(page.locator("#tools tbody tr").first).to_contain_text("Unhealthy")
    expect(page.locator("#summary")).to_contain_text(re.compile(r"126.*UTC.*20 expected", re.S))
    assert not page.get_by_text("Deploy").is_visible()
    assert not page.get_by_test_id("stMainMenu").is_visible()
    follow(page, "th >> text=Retried")
    assert health_table(page)[0]["tool"] == "ping"


def test_three_clicks_lead_from_a_finding_to_its_conversation(page):
    visit(page, service="shop", since="1h")
    follow(page, "[data-kind=failing] .name")
    expect(page.locator("h1")).to_contain_text("退款")
    expect(page.locator("#errors")).to_contain_text("错误：订单 <n> 不存在")
    expect(page.locator("#failing tbody tr").first).to_contain_text('city = "北京"')
    follow(page, "#errors .example")
    expect(page.locator("pre.error")).to_have_text("错误：订单 159 不存在")
    follow(page, "text=See it in its conversation")
    expect(page.locator("h1")).to_contain_text("ticket 159")
    expect(page.locator("#summary")).to_contain_text("0 failures, 1 expected error")
    expect(page.locator(".step.focus.answered-no")).to_contain_text("退款")
    expect(page.locator(".step[data-depth='1']")).to_contain_text(
        re.compile("rate.*cache hit", re.S)
    )
    assert query_of(page).items() >= {("since", "1h"), ("service", "shop")}

    page.reload()
    expect(page.locator(".step.focus")).to_contain_text("退款")
    expect(page.get_by_role("combobox", name="Time range")).to_have_value("Last hour")
    page.go_back()
    expect(page.locator("pre.error")).to_be_visible()


def test_the_controls_change_the_address_and_follow_the_user(page):
    visit(page, service="old")
    expect(page.get_by_text("No calls in this period")).to_be_visible()
    open_menu(page, "Time range")
    page.get_by_role("option", name="Last 7 days").click()
    expect(page.locator("#tools tbody tr")).to_have_count(1)
    follow(page, "nav >> text=Calls")
    assert query_of(page) == {"since": "7d", "service": "old", "live": "off"}
    expect(page.get_by_role("combobox", name="Time range")).to_have_value("Last 7 days")
    expect(page.locator("#count")).to_contain_text("of 1 call,")
    page.get_by_role("combobox", name="Time range").fill("36h")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("No calls match")
    assert query_of(page)["since"] == "36h"
    page.get_by_text("Live", exact=True).click()
    expect(page.locator("footer.tt")).to_contain_text("Refreshes every 10 s")
    page.go_back()
    expect(page.locator("footer.tt")).not_to_contain_text("Refreshes")
    expect(page.get_by_label("Live")).not_to_be_checked()


def test_calls_are_filtered_paged_and_exported(page):
    visit(page, "calls", service="shop")
    open_menu(page, "Any risk")
    page.get_by_role("option", name="irreversible").click()
    expect(page.locator("#count")).to_contain_text("1 to 50 of 60 calls")
    follow(page, "text=Older")
    expect(page.locator("#calls tbody tr")).to_have_count(10)
    page.get_by_role("textbox").fill("北京")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("1 to 20 of 20 calls")
    files = {}
    for kind in ("CSV", "JSON"):
        with page.expect_download() as download:
            page.get_by_text(f"Export {kind}").click()
        files[kind] = Path(download.value.path()).read_text("utf-8-sig")
    expected = [f"错误：订单 {order} 不存在" for order in range(102, 160, 3)]
    assert [row["error_message"] for row in csv.DictReader(io.StringIO(files["CSV"]))] == expected
    assert [json.loads(line)["error_message"] for line in files["JSON"].splitlines()] == expected


def test_three_hundred_tools_can_be_searched_or_all_shown(page):
    visit(page, service="many")
    follow(page, "text=Show all 300 tools")
    assert len(health_table(page)) == 300
    page.get_by_placeholder("Find a tool").fill("TOOL_29 ")
    page.keyboard.press("Enter")
    expect(page.locator("#tools tbody tr")).to_have_count(10)


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("", {"service": MARKUP}),
        ("tool", {"tool": MARKUP}),
        ("calls", {"search": MARKUP, "error_type": MARKUP}),
        ("call", {"id": "marked-1"}),
        ("conversation", {"id": MARKUP}),
        ("conversation", {"service": MARKUP}),
    ],
)
def test_recorded_markup_stays_text(page, path, query):
    visit(page, path, **query)
    assert MARKUP in page.get_by_test_id("stMain").inner_text()
    if path == "tool":
        assert MARKUP in wait_for(lambda: tooltip_of_a_change(page))
        assert open_menu(page, "Service").all_text_contents()[1].endswith(MARKUP[-20:])
    assert not page.locator("img:not(nav img), hr").count()
    page.keyboard.press("Escape")


@pytest.mark.parametrize(
    ("path", "query", "says"),
    [
        ("", {"since": MARKUP}, "since must be an age"),
        ("calls", {"outcome": "fine"}, "outcome must be one of"),
        ("calls", {"page": "-1"}, "page must be a number"),
        ("tool", {"tool": "gone"}, "No calls of this service, tool or filter"),
        ("call", {"id": "gone"}, "No call has this id"),
        ("conversation", {"id": "gone"}, "No calls have this id"),
    ],
)
def test_a_bad_link_is_explained(page, path, query, says):
    visit(page, path, **query)
    expect(page.locator(".empty")).to_contain_text(says)


def stop_clock(page, seconds):
    """Move the tab's clock on and stop it there, and let its refresh timer tick a few times."""
    page.evaluate(
        """(seconds) => {
            const at = Date.now() + seconds * 1000;
            Date.now = () => at;
            return new Promise((done) => setTimeout(done, 750));
        }""",
        seconds,
    )
    wait_until_drawn(page)


def test_a_running_call_shows_and_the_refresh_waits_for_the_user(page, folder):
    visit(page, "running", live="on")
    expect(page.get_by_text("No call is running")).to_be_visible()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {"TOOLTRACE_STORE": str(folder), "TOOLTRACE_SERVICE": "crawler"}
    with running(sys.executable, "-c", SLOW_TOOL, env=env, **pipes) as agent:
        print(MARKUP, file=agent.stdin, flush=True)
        agent.stdout.readline()
        expect(page.locator("#running")).to_contain_text(MARKUP)
        stop_clock(page, 0)
        page.locator("h1").select_text()
        agent.communicate("\n")
    # A refresh is now long overdue, but a selection holds it for 30 s.
    stop_clock(page, 25)
    assert page.locator("#running").is_visible()
    page.evaluate("() => { getSelection().empty(); Date.now = () => +new Date() + 25_000; }")
    expect(page.get_by_text("No call is running")).to_be_visible()
