"""No page hides, freezes or misdates what it shows. One board and one tab serve these tests."""

import itertools
import json
import re
from contextlib import ExitStack
from datetime import UTC, datetime, time, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from support import on_call
from support.board import (
    board_of,
    follow,
    health_table,
    open_menu,
    prepare,
    query_of,
    show_charts,
    visit,
    wait_until_drawn,
)
from support.processes import free_port, wait_for
from support.stores import fill_store, make_record

PASSWORD = "open sesame"
ZONE = ZoneInfo("Asia/Shanghai")
NOW = datetime.now(UTC)
OUTAGE_END = NOW - timedelta(days=2)
FIRST_DAY = datetime.combine(NOW.date() - timedelta(days=45), time(), ZONE)
COMMAND = r'type "C:\Users\li\notes.txt"'
LONG_NAMES = [
    *(f"查询企业内部知识库中所有已经归档的历史文档并按照地区汇总{end}" for end in ("华东", "华南")),
    *(
        f"导出企业内部知识库中所有已经归档的{part}地区的历史文档并且按照部门汇总"
        for part in ("东北", "西北")
    ),
]
DOWN = {"outcome": "error", "error_type": "HTTPError", "error_message": "503 Service Unavailable"}
SAYS_DISCONNECTED = """() =>
    getComputedStyle(document.querySelector(".stApp"), "::after").content.includes("Disconnected")
"""
A_MINUTE_PASSES = "() => { const now = Date.now; Date.now = () => now() + 60_000; }"
# A Chinese character is as wide as its font is high, even if this machine has no font for it.
FITS = """(options) => options.every((option) => {
    const { left, right, width } = option.getBoundingClientRect();
    const needed = (option.textContent.length + 1) * parseFloat(getComputedStyle(option).fontSize);
    return needed <= width && left >= 0 && right <= innerWidth;
})"""


def series(count, end=NOW, apart=timedelta(seconds=20), **fields):
    return [make_record(started_at=end - apart * n, **fields) for n in range(count, 0, -1)]


def calls():
    yield from series(2, service="front", conversation_id="order 7")
    yield from series(1, service="back", conversation_id="order 7", **DOWN)
    yield from series(40, service="payments", tool="charge", **DOWN)
    yield from series(40, service="billing", tool="charge")
    yield from series(60, service="paged")
    yield from series(3, service="staged", apart=timedelta(hours=1), output_preview="needle")
    yield from series(1, service="shell", arguments=json.dumps({"run": COMMAND}, separators=",:"))
    yield from series(5, service="imported")
    yield from series(95, NOW - timedelta(days=3), service="imported")
    yield from series(40, OUTAGE_END, service="past", **DOWN)
    died = {"outcome": "error", "error_type": "process_died", "outcome_rule": "process_died"}
    yield make_record(id="died", conversation_id="last", duration_seconds=None, **died)
    yield make_record(id="by code", outcome="error", outcome_rule="error_if")
    for name in LONG_NAMES:
        yield make_record(service="docs", tool=name)
    # Two calls on each of 40 days in Shanghai, which are on different days in UTC.
    for day, hour in itertools.product(range(40), (1, 23)):
        yield make_record(service="daily", started_at=FIRST_DAY + timedelta(day, hours=hour))
    for number, hours in enumerate([20, 10.2, 10.1, 10, 2]):
        yield from series(3, NOW - timedelta(hours=hours), service="often", release=f"1.{number}")


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("truthfulness"), free_port()
    store, settings = folder / "store", folder / "tooltrace.toml"
    fill_store(store, calls())
    settings.touch()
    env = {"TOOLTRACE_CONFIG": str(settings), "TOOLTRACE_BOARD_PASSWORD": PASSWORD}
    with on_call.hung_call(store), ExitStack() as server:

        def start():
            return server.enter_context(board_of(store, port, env=env))[0]

        yield SimpleNamespace(
            url=start(), store=store, settings=settings, start=start, stop=server.close
        )


def submit_password(page):
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


@pytest.fixture(scope="module")
def tab(browser):
    context = browser.new_context(timezone_id=ZONE.key, viewport={"width": 1280, "height": 800})
    return prepare(context).new_page()


@pytest.fixture
def page(tab, board):
    """The tab, logged in."""
    if not tab.locator("footer.tt").count():
        tab.context.clear_cookies()
        tab.goto(f"{board.url}/running?live=off")
        submit_password(tab)
        wait_until_drawn(tab)
    show_charts(tab, False)
    yield tab
    board.settings.write_text("")
    assert not tab.locator("[data-testid=stException]").count()


def exported(page):
    with page.expect_download() as download:
        page.get_by_text("Export JSON").click()
    return download.value.path().read_text().splitlines()


def test_a_conversation_is_shown_whole_across_services(page):
    visit(page, "conversation")
    listed = page.locator("#conversations tr:has-text('order 7')")
    expect(listed).to_have_text([re.compile(r"back, front\s*3.*1 failed", re.S)])
    visit(page, "conversation", service="front")
    follow(page, "text=order 7")
    expect(page.locator("#summary")).to_contain_text("back, front · 3 calls · 1 failure")
    expect(page.locator(".step.failed")).to_contain_text("back")


def test_the_refresh_goes_on_under_an_open_fold_and_a_forgotten_selection(page, board):
    def once_refreshed(text):
        def is_shown():
            page.evaluate(A_MINUTE_PASSES)
            return text in page.get_by_test_id("stMain").inner_text()

        wait_for(is_shown)

    visit(page, "tool", tool="charge", service="payments", live="on")
    lines = page.locator(".finding pre:has-text('[[mute]]')")
    page.get_by_text("Mute it").click()
    fill_store(board.store, series(1, service="payments", tool="charge", **DOWN))
    once_refreshed("41 of 41")
    expect(lines).to_be_visible()
    expect(page.locator(".finding details[open]")).to_have_count(1)
    assert str(board.settings) in page.locator(".finding").inner_text()
    lines.select_text()
    board.settings.write_text(lines.text_content())
    wait_for(lambda: page.evaluate(A_MINUTE_PASSES) or page.locator("#muted").count())
    visit(page, "running")


def test_the_first_page_and_the_export_reach_the_end_of_the_period(page, board):
    def add_a_call():
        # Later than any time that a drawn page can have fixed.
        at = datetime.now(UTC) + timedelta(seconds=1)
        fill_store(board.store, [make_record(service="paged", started_at=at)])
        wait_for(lambda: datetime.now(UTC) > at)

    visit(page, "calls", service="paged")
    add_a_call()
    follow(page, "text=Older →")
    expect(page.locator("#count")).to_contain_text("51 to 60 of 60 calls")
    assert len(exported(page)) == 61
    follow(page, "text=← Newer")
    expect(page.locator("#count")).to_contain_text("1 to 50 of 61 calls")
    visit(page, "calls", service="paged", until=(NOW - timedelta(seconds=110)).isoformat())
    follow(page, "text=Older →")
    follow(page, "text=Show up to now")
    expect(page.locator("#count")).to_contain_text("1 to 50 of 61 calls")


def test_an_export_holds_every_stage_of_a_search(page):
    # "Search older calls" leads to such an address.
    before = (NOW - timedelta(minutes=90)).isoformat()
    visit(page, "calls", service="staged", search="needle", before=before)
    expect(page.locator("#count")).to_contain_text("of 2 calls before")
    assert len(exported(page)) == 3


@pytest.mark.parametrize("query", [{}, {"search": "search"}])
def test_a_page_past_the_end_is_the_last(page, query):
    visit(page, "calls", service="imported", since="all", page=99, **query)
    expect(page.locator("#count")).to_contain_text("51 to 100 of 100 calls")
    follow(page, "text=← Newer")
    expect(page.locator("#count")).to_contain_text("1 to 50")


@pytest.mark.parametrize("text", [COMMAND, r"c:\users", '"run": "type'])
def test_a_search_finds_quotes_and_backslashes(page, text):
    visit(page, "calls", search=text)
    expect(page.locator("#calls .title small")).to_have_text(["shell"])


def test_a_search_shows_hung_calls_beside_finished_ones_and_says_what_it_reads(page, board, cli):
    visit(page, "calls", search="intranet.example")
    expect(page.locator("#calls .name")).to_have_text(["fetch_page"])
    expect(page.locator("#running .name")).to_have_text(["crawl"])
    expect(page.get_by_text("only the start of a long result")).to_be_visible()
    _, out, errors = cli("calls", "--store", str(board.store), "--search", "intranet.example")
    assert "fetch_page" in out
    assert re.search(r"Still running.*crawl", errors)
    assert "only the start of a long result" in errors


def test_the_first_view_tells_of_older_calls(page):
    for path in ("calls", ""):
        visit(page, path, service="imported")
        expect(page.locator("#older")).to_contain_text("95 older calls")
    follow(page, "#older a")
    assert health_table(page)[0]["calls"] == "100"
    assert not page.locator("#older").count()


def test_a_period_that_has_ended_is_told_in_the_past(page, board, cli):
    visit(page, service="past", until=OUTAGE_END.isoformat())
    shown = page.locator("#findings").text_content()
    period = ("--since", "all", "--until", OUTAGE_END.isoformat())
    _, printed, _ = cli("report", "--store", str(board.store), "--service", "past", *period)
    for text in (shown, " ".join(printed.split())):
        assert "was down" in text
        assert "not over when the period ended" in text
        assert not re.search("still going on|is down|success is", text)
    visit(page, service="payments")
    expect(page.locator("#findings")).to_contain_text(re.compile("still going on.*is down", re.S))


def test_long_chinese_names_look_different_in_a_menu(page):
    visit(page, "calls", service="docs")
    options = open_menu(page, "Tool").filter(has_text=re.compile("[查导]"))
    expect(options).to_have_count(len(LONG_NAMES))
    assert len(set(options.all_text_contents())) == len(LONG_NAMES)
    wait_for(lambda: options.evaluate_all(FITS))
    page.keyboard.press("Escape")
    page.get_by_role("combobox", name="Tool").blur()


def test_daily_bars_are_the_viewers_days(page):
    show_charts(page, True)
    visit(page, service="daily", since="all")
    title = page.locator(".chart-title:has-text('Calls by outcome')")
    expect(title).to_contain_text("1 d steps")
    assert float(title.get_attribute("data-from")) == FIRST_DAY.timestamp()
    expect(page.locator(".mark-rect path[aria-label*='Value: 2']")).to_have_count(40)


def test_close_changes_share_a_label(page):
    show_charts(page, True)
    visit(page, "tool", service="often")
    labels = page.get_by_test_id("stVegaLiteChart").first.locator(".mark-text.role-mark text")
    expect(labels).to_have_text(["#1–3", "#4"])


def test_a_mistake_in_the_file_is_told_where_verdicts_are_shown(page, board):
    board.settings.write_text("[tools.search]\nokay = 1\n")
    for path, query in {
        "call": {"id": "died"},
        "calls": {},
        "conversation": {"id": "last"},
    }.items():
        visit(page, path, **query)
        expect(page.locator("#mistakes")).to_contain_text(re.compile(r"tooltrace\.toml: .*okay"))


def test_sentences_are_whole(page):
    for path, query in [
        ("call", {"id": "died"}),
        ("call", {"id": "by code"}),
        ("conversation", {"id": "last"}),
        ("tool", {"service": "payments"}),
    ]:
        visit(page, path, **query)
        assert not re.findall(r"took -|[a-z]\.[A-Z]", page.get_by_test_id("stMain").inner_text())


def test_a_tool_that_two_services_have_is_told_apart(page):
    visit(page, tool="charge")
    card = page.locator(".finding:has(.name:text-is('charge'))")
    expect(card).to_contain_text("payments")
    card.locator(".name").click()
    wait_until_drawn(page)
    follow(page, "text=Also in billing")
    assert query_of(page)["in"] == "billing"


def test_a_form_works_in_a_second_tab_and_on_an_export_link(page, board):
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Password").wait_for()
    with page.context.new_page() as export:
        export.goto(f"{board.url}/export?format=json&service=staged")
        with export.expect_download() as download:
            submit_password(export)
        assert len(download.value.path().read_text().splitlines()) == 3
        expect(export.get_by_role("link", name="See these calls")).to_be_visible()
        assert not export.get_by_label("Password").count()
    submit_password(page)
    wait_until_drawn(page)


def test_a_tab_that_does_not_refresh_says_when_the_board_is_down_and_then_goes_to_the_form(
    page, board
):
    visit(page, "calls")
    assert not page.evaluate(SAYS_DISCONNECTED)
    board.stop()
    page.wait_for_function(SAYS_DISCONNECTED)
    board.start()
    expect(page.get_by_label("Password")).to_be_visible()
    assert page.url == f"{board.url}/calls?live=off"
