"""The catalogue, comparisons, cards and banners in Chromium. One board and one tab serve all."""

import re

import pytest
from playwright.sync_api import expect

import tooltrace
from support import two_releases
from support.board import (
    OVERFLOWING,
    board_of,
    choose,
    figures_in,
    follow,
    go,
    new_tab,
    query_of,
    show_charts,
    visit,
    wait_until_drawn,
)
from support.stores import fill_store, write_segment
from tooltrace._analysis.finding import Finding
from tooltrace._analysis.wording import compact, percent
from tooltrace._model.journal_format import DroppedLine, encode_line
from tooltrace.dashboard._cards import split_summary

MARKUP = '<img src="x"> **b** {{7*7}} \'"><hr>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue") / "store"
    fill_store(folder, two_releases.of_silent_services())
    write_segment(folder, encode_line(DroppedLine(7)))
    two_releases.shop(folder).save()
    two_releases.with_many_tools(folder).save()
    two_releases.marked_up(folder, MARKUP).save()
    return folder


@pytest.fixture(scope="module")
def tab(browser, folder):
    settings = folder.with_name("tooltrace.toml")
    settings.write_text('[[mute]]\ntool = "export"\nreason = "Retired next month"\n')
    with board_of(folder, env={"TOOLTRACE_CONFIG": str(settings)}) as (url, _):
        page = new_tab(browser, color_scheme="dark")
        page.goto(f"{url}/running?live=off")
        wait_until_drawn(page)
        yield page


@pytest.fixture
def page(tab):
    """The last page of every test must also be unbroken, and fit a phone."""
    show_charts(tab, False)
    yield tab
    assert not tab.locator("[data-testid=stException]").count()
    wide = tab.viewport_size
    tab.set_viewport_size({"width": 390, "height": 844})
    overflowing = tab.evaluate(OVERFLOWING)
    tab.set_viewport_size(wide)
    assert overflowing == []


def test_the_catalogue_has_the_readers_figures_and_sorts(page, folder):
    visit(page, "tools", service="shop")
    tools = tooltrace.read(folder).tools(service="shop")
    tools.sort(key=lambda t: (-t.total_definition_tokens - (t.output_tokens or 0), -t.calls))
    assert figures_in(page, "#catalogue") == [
        {
            "tool": tool.tool,
            "offered": "260",
            "calls": str(tool.calls),
            "definition_tokens": str(tool.definition_tokens),
            "total_definition_tokens": compact(tool.total_definition_tokens),
            "output_tokens": compact(tool.output_tokens or 0),
            "detours": "20" if tool.tool == "find_order" else "0",
        }
        for tool in tools
    ]
    results = sum(row.output_tokens for row in tooltrace.read(folder).health(service="shop"))
    share = results / (results + sum(tool.total_definition_tokens for tool in tools))
    expect(page.locator(".legend")).to_contain_text(f"Results {percent(share)}")
    expect(page.locator("#unused .name")).to_have_text(["idle"])
    follow(page, "th >> text=Chosen")
    follow(page, "th >> text=Chosen")
    assert [row["calls"] for row in figures_in(page, "#catalogue")][:3] == ["0", "40", "60"]


def test_a_confused_pair_leads_to_its_conversations(page):
    visit(page, "tools", service="shop")
    expect(page.locator("#confused .name")).to_have_text(["find_order", "search_orders"])
    follow(page, "#confused >> text=20 conversations")
    expect(page.locator("#affected tbody tr")).to_have_count(20)
    follow(page, "#affected .name")
    expect(page.locator(".step.focus")).to_contain_text(re.compile("find_order.*1.0 39", re.S))


def test_what_was_never_recorded_is_not_shown_as_none(page):
    visit(page, "tools", service="mailer")
    for part in ("#unused", "#confused"):
        expect(page.locator(part)).to_contain_text("Not known")
    expect(page.locator("#blind")).to_contain_text("mailer")
    visit(page, "tools")
    expect(page.locator("#summary")).to_contain_text("not known for 3 tools")
    expect(page.locator("[data-banner=silence]")).to_have_count(2)
    expect(page.locator("[data-banner=silence]").last).to_contain_text("Also silent: printer")
    expect(page.locator(".legend")).not_to_contain_text("%")


def test_three_hundred_tools_are_added_up_and_can_be_found(page):
    visit(page, "tools", service="many")
    expect(page.locator("#summary")).to_contain_text("299 never chosen")
    expect(page.locator(".bars")).to_contain_text("292 other tools")
    follow(page, "text=Show all 300 tools")
    assert len(figures_in(page, "#catalogue")) == 300
    page.get_by_placeholder("Find a tool").fill("REGION_29")
    page.keyboard.press("Enter")
    expect(page.locator("#catalogue tbody tr")).to_have_count(10)


def test_a_tool_that_was_never_chosen_has_its_definition(page):
    visit(page, "tool", tool=two_releases.LONG_NAME.format(7))
    expect(page.get_by_text("was offered it in 12 turns")).to_be_visible()
    expect(page.locator(".description")).to_contain_text("region_007 for whatever needs it")


def test_a_changed_definition_has_its_diff_and_figures(page, folder):
    visit(page, "tool", tool="find_order")
    assert page.locator(".description").inner_text() == two_releases.CLEAR
    expect(page.locator(".diff .removed")).to_have_text([f"-{two_releases.VAGUE}"])
    expect(page.locator(".diff .added")).to_have_count(2)
    [row] = tooltrace.read(folder).compare("1.0", "1.1", tool="find_order")
    expect(page.locator(".revision")).to_contain_text(row.reasons[0])
    expect(page.locator(".revision [data-figure=detour_rate] .n")).to_have_text(["50.0%", "0%"])
    expect(page.locator(".revision [data-figure=verdict]")).to_have_text("Better")


def test_a_finding_leads_to_its_conversations_and_its_releases(page, folder):
    visit(page, service="shop")
    compare = page.locator("[data-kind=regression] .compare").get_attribute("href")
    follow(page, "[data-kind=regression] >> text=30 conversations")
    expect(page.locator("h1")).to_have_text("30 conversations")
    go(page, compare)
    rows = figures_in(page, "#verdicts")
    compared = tooltrace.read(folder).compare("1.0", "1.1", service="shop")
    assert [(row["tool"], row["verdict"].lower()) for row in rows] == [
        (row.tool, row.verdict) for row in compared if row.tool != "idle"
    ]
    assert (rows[0]["tool"], rows[0]["success_rate"]) == ("pay", "100% → 25.0%")
    follow(page, "text=Swap")
    assert figures_in(page, "#verdicts")[0]["tool"] == "find_order"


def test_compare_fills_in_its_sides_and_says_when_it_leaves_the_period(page):
    visit(page, "compare", since="1h", **{"where.release": "1.1"})
    expect(page.locator("h2")).to_contain_text("From release 1.0 to 1.1")
    expect(page.locator("#all-time")).to_be_visible()
    visit(page, "compare", service="shop", old="0.9")
    expect(page.locator(".empty")).to_contain_text("No call has the release 0.9")
    visit(page, "compare", service="many")
    expect(page.locator(".empty")).to_contain_text("No call has its release recorded")
    choose(page, "Compare by", "model")
    expect(page.locator("h2")).to_contain_text("From model model-0 to model-1")
    choose(page, "Before", "model-1")
    expect(page.locator(".empty")).to_contain_text("Both sides are model-1")
    choose(page, "After", "model-0")
    assert query_of(page).items() >= {("old", "model-1"), ("new", "model-0")}
    expect(page.get_by_text("unchanged: 299 tools")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("tools", {"in": MARKUP}),
        ("tool", {"tool": MARKUP, "changes": "all"}),
        ("compare", {"in": MARKUP, "by": "model"}),
        ("affected", {"tool": MARKUP}),
    ],
)
def test_recorded_definitions_stay_text(page, path, query):
    visit(page, path, **query)
    assert MARKUP in page.get_by_test_id("stMain").inner_text()
    assert not page.locator("img:not(nav img), hr").count()
    if path == "tool":
        assert page.locator(".added").all_inner_texts() == [f"+{MARKUP} {n}" for n in (3, 2, 1)]
        expect(page.locator(".revision [data-figure=calls] .n")).to_have_text(["1"] * 6)


def test_muted_findings_and_expected_errors_are_drawn_apart_from_the_others(page):
    show_charts(page, True)
    visit(page, service="shop")
    expect(page.locator("#tools tr:has(.badge:has-text('Muted')) .name")).to_have_text(["export"])
    expect(page.locator("#muted .finding")).to_be_hidden()
    page.get_by_text("1 muted finding").click()
    expect(page.locator("#muted .finding")).to_be_visible()

    expect(page.locator("#summary")).to_contain_text("70 failures, 10 expected errors")
    row = page.locator("#tools tr:has-text('stock')")
    expect(row).not_to_contain_text("failed")
    expect(page.locator(".role-legend-label").get_by_text("expected error")).to_be_visible()
    follow(page, "#tools >> text=10 expected")
    expect(page.locator("#calls .badge")).to_have_text(["◇ expected error"] * 10)
    visit(page, "tool", tool="stock")
    expect(page.locator("#errors .badge")).to_have_text(["◇ expected error"])


@pytest.mark.parametrize(
    ("path", "query"), [("", {}), ("", {"since": "1h"}), ("tool", {"tool": "send"}), ("calls", {})]
)
def test_silence_and_lost_calls_have_banners_even_with_no_calls_to_show(page, path, query):
    visit(page, path, service="mailer", **query)
    expect(page.locator("[data-banner=silence]")).to_contain_text("mailer is silent")
    expect(page.locator("[data-banner=lost]")).to_contain_text("At least 7 calls")
    assert not page.locator(":is(#tools, h1) .badge.good").count()


@pytest.mark.parametrize(
    "sentences",
    [
        ["Only one.", "", ""],
        ["Success is 62.5% of 8.", 'Error: "Down. Try again."', "It came with 1.1. Also more."],
        ['The model called "a. B" 3 times.', 'Error: "没有。"', "3 others have it."],
        ['It said "no".', 'Error: "{"a": "b. c"}".', ""],
    ],
)
def test_a_card_splits_a_summary_between_its_sentences(sentences):
    summary = " ".join([*filter(None, sentences), "It touched 2 conversations."])
    known = {"service": "s", "tool": "t", "evidence": {}, "advice": "", "conversations": 2}
    finding = Finding(kind="failing", severity="high", summary=summary, **known)
    assert list(split_summary(finding)) == sentences
