"""What someone on call has to see, at a desk and on a phone."""

import json
import re
import tomllib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

import tooltrace
from support import on_call
from support.board import (
    OVERFLOWING,
    PHONE,
    board_of,
    choose,
    follow,
    health_table,
    new_tab,
    open_menu,
    query_of,
    show_charts,
    visit,
    wait_until_drawn,
)
from support.stores import fill_store

ZONE = "Asia/Shanghai"
RISKS = "read,write,external_write,irreversible"
CONTRAST = """(part) => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((n) => n / 255)
        .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
        .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
    const { color, backgroundColor } = getComputedStyle(part);
    const ratio = light(color) / light(backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on_call")
    store, settings = folder / "store", folder / "tooltrace.toml"
    fill_store(store, on_call.calls())
    settings.write_text(on_call.MUTES)
    env = {"TOOLTRACE_CONFIG": str(settings)}
    with on_call.hung_call(store) as agent, board_of(store, env=env) as (url, _):
        yield {"url": url, "store": store, "pid": agent.pid}


def opened(browser, fleet, **options):
    page = new_tab(browser, timezone_id=ZONE, **options)
    page.goto(f"{fleet['url']}/running?live=off")
    wait_until_drawn(page)
    show_charts(page, False)
    return page


@pytest.fixture(scope="module")
def page(browser, fleet):
    return opened(browser, fleet)


@pytest.fixture(scope="module")
def phone(browser, fleet):
    return opened(browser, fleet, color_scheme="dark", **PHONE)


def row(page, tool):
    return page.locator(f"#tools tr:has([data-figure=tool]:text-is('{tool}'))")


def test_findings_are_told_apart_and_their_lines_mute_them(page, fleet, config_file):
    visit(page, service="shop")
    for part, tool in {"ongoing": "charge", "ended": "lookup", "muted": "legacy_export"}.items():
        expect(page.locator(f"#{part} .name")).to_have_text([tool])
    expect(page.locator("#muted")).to_contain_text("Retired next month")
    outage = next(
        each for each in tooltrace.read(fleet["store"]).findings() if each.tool == "lookup"
    )
    began = outage.evidence["started_at"]
    local = datetime.fromisoformat(began).astimezone(ZoneInfo(ZONE))
    expect(page.locator("#ended")).to_contain_text(f"at {local:%Y-%m-%d %H:%M:%S} CST")
    lines = page.locator("#ongoing .mute pre").text_content()
    config_file(lines)
    muted = {each.tool: each.muted for each in tooltrace.read(fleet["store"]).findings()}
    assert (muted["charge"], muted["lookup"]) == (tomllib.loads(lines)["mute"][0]["reason"], None)


def test_the_table_tells_of_silence_bounds_and_the_period_before(page):
    visit(page, service="shop")
    expect(row(page, "notify")).to_contain_text(re.compile(r"Silent for 10.*▼ 4\d% from 28", re.S))
    expect(row(page, "notify")).not_to_contain_text("Healthy")
    expect(page.locator("#vanished .name")).to_have_text(["forgotten"])
    expect(row(page, "guess").locator("[data-figure=p95]")).to_contain_text("≤")
    expect(row(page, "charge")).to_contain_text(re.compile(r"pt from 100%"))
    assert not row(page, "tiny").locator(".worse").count()
    expect(page.locator("#earlier")).to_contain_text(re.compile(r"\d CST to .* CST"))


def test_a_sort_shows_its_way_reverses_and_keeps_the_focus(page):
    visit(page, service="shop")
    header = page.locator("th:has-text('Tokens')")
    header.locator("a").focus()
    for order, place in (("descending", 0), ("ascending", -1)):
        page.keyboard.press("Enter")
        expect(header).to_have_attribute("aria-sort", order)
        assert health_table(page)[place]["tool"] == "guess"
        expect(header.locator("a")).to_be_focused()
    visit(page, service="shop", sort="success_rate")
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Success")
    assert health_table(page)[0]["tool"] == "legacy_export"


def test_a_tool_is_compared_and_a_filter_follows_to_every_page(page, fleet):
    reader = tooltrace.read(fleet["store"])
    visit(page, "tool", tool="charge", since="12h")
    rows = page.locator("#compare tbody tr")
    expect(rows).to_have_text(
        [re.compile(r"2\.0.*Unhealthy", re.S), re.compile(r"1\.9.*100%", re.S)]
    )
    expect(page.locator("#changes li")).to_have_count(1)
    follow(page, "#compare >> text=2.0")
    choose(page, "Compare by", "plan")
    assert sorted(rows.locator(".name").all_inner_texts()) == ["free", "team"]
    page.get_by_role("button", name="Filter").click()
    choose(page, "Choose, or type key=value", "plan = team")
    page.keyboard.press("Escape")
    follow(page, "nav >> text=Calls")
    visit(page, "calls", **query_of(page) | {"since": "all"})
    wanted = list(reader.calls(since="all", where={"release": "2.0", "plan": "team"}))
    expect(page.locator("#count")).to_contain_text(f"of {len(wanted)} calls")
    with page.expect_download() as download:
        page.get_by_text("Export JSON").click()
    assert len(download.value.path().read_text().splitlines()) == len(wanted)
    follow(page, "nav >> text=Running now")
    expect(page.get_by_text("No call is running")).to_be_visible()
    follow(page, "#conditions >> text=plan")
    assert [name for name in query_of(page) if name.startswith("where.")] == ["where.release"]


def test_the_running_release_is_named_and_a_rollback_marked(page):
    visit(page, "tool", tool="search", **{"in": "shop"})
    # The first run of 1.9 ended before the period began.
    expect(page.locator("#releases")).to_have_text(re.compile(r"release 1\.9\s+↩ rollback\s+since"))
    visit(page, "tool", tool="notify")
    expect(page.locator("#releases")).to_contain_text(re.compile(r"release 1\.9\s+first seen"))


def test_an_export_waits_for_a_search_that_was_not_entered(page):
    visit(page, "calls", service="shop")
    page.get_by_role("textbox").fill("disk is full")
    with page.expect_download() as download:
        page.get_by_text("Export JSON").dispatch_event("click")
    exported = [json.loads(line) for line in download.value.path().read_text().splitlines()]
    assert {call["error_message"] for call in exported} == {"disk is full"}
    expect(page.locator("#calls .name").first).to_have_text("legacy_export")


def test_a_search_that_finds_nothing_offers_older_and_running_calls(page):
    visit(page, "calls", search="forgotten")
    follow(page, "text=Show older calls")
    expect(page.locator("#calls .name").first).to_have_text("forgotten")
    visit(page, "calls", search="page 1 of 40")
    expect(page.locator("#elsewhere #running")).to_contain_text("crawl")


def test_the_id_box_finds_another_services_conversation(page):
    visit(page, "conversation", id="ticket-1", **{"in": "shop"})
    page.get_by_role("textbox").fill("case-1")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_contain_text("support")
    visit(page, "conversation", id="case-1", service="shop")
    expect(page.locator("#summary")).to_contain_text("support")


def test_the_tool_menu_tells_services_and_long_names_apart(page):
    visit(page, "tool", tool="charge", since="1h", **{"where.host": "web-1"})
    choose(page, "Tool", "search · support")
    assert query_of(page)["in"] == "support"
    visit(page, "tool", service="docs")
    shown = open_menu(page, "Tool").all_text_contents()
    page.keyboard.press("Escape")
    assert len({text[-2:] for text in shown}) == len(shown) > 5
    assert max(map(len, shown)) < 40
    choose(page, "Tool", shown[3])
    assert query_of(page)["tool"] == on_call.LONG_NAME.format(int(shown[3][-2:]))


def test_a_hung_call_can_be_reached_from_anywhere(page, fleet):
    visit(page, "running")
    expect(page.locator("#running")).to_contain_text(f"process {fleet['pid']}")
    follow(page, "#running >> text=since")
    expect(page.locator("h1")).to_have_text("This call is still running")
    follow(page, "#running >> text=night crawl")
    expect(page.locator(".step[data-depth='0']")).to_contain_text("running")
    expect(page.locator(".step[data-depth='1']")).to_contain_text("fetch_page")
    visit(page, "tool", service="crawler")
    choose(page, "Tool", "crawl")
    expect(page.locator("#running")).to_contain_text("page 1 of 40")
    assert not page.locator(".empty").count()


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("", {}),
        ("tool", {"tool": "charge"}),
        ("tool", {"service": "docs"}),
        ("conversation", {}),
        ("conversation", {"id": "night crawl"}),
        ("running", {}),
    ],
)
def test_nothing_leaves_a_phones_screen(phone, path, query):
    visit(phone, path, **query)
    assert not phone.locator("[data-testid=stException]").count()
    assert phone.evaluate(OVERFLOWING) == []


def test_on_a_phone_a_call_and_the_chosen_risks_can_be_read(phone):
    visit(phone, "calls", risk=RISKS)
    assert phone.evaluate(OVERFLOWING) == []
    for risk in RISKS.split(","):
        chip = phone.locator("[data-tag]").filter(has_text=re.compile(f"^{risk}"))
        expect(chip).to_be_in_viewport(ratio=1)
        assert chip.evaluate(CONTRAST) >= 4.5
    follow(phone, "#calls a")
    assert phone.evaluate(OVERFLOWING) == []
    assert phone.locator(".record dd").first.bounding_box()["width"] > 150


def test_on_a_phone_a_tool_and_its_p95_show_together_and_a_sort_does_not_jump(phone):
    visit(phone, service="shop")
    header = phone.locator("th >> text=P95")
    header.evaluate("link => link.scrollIntoView({ block: 'start' })")
    top = header.bounding_box()["y"]
    follow(phone, "th >> text=P95")
    assert header.bounding_box()["y"] == pytest.approx(top, abs=2)
    for figure in ("tool", "p95"):
        expect(phone.locator(f"[data-figure={figure}]").first).to_be_in_viewport(ratio=1)
