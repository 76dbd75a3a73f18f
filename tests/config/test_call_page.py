"""The Call page says which rule decided, and its lines correct that kind of call and no other."""

import html
import re
from contextlib import suppress
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tooltrace
from support.stores import fill_store, make_record
from tooltrace._analysis.phrases import CallText, distinctive_phrase
from tooltrace._analysis.views.verdict import explain_verdict
from tooltrace._config import ToolRules, load_file
from tooltrace._rules.masking import Redactor
from tooltrace._rules.outcomes import SUCCESS
from tooltrace._rules.outcomes.corrections import correct, head_and_tail, list_for
from tooltrace._store import open_store
from tooltrace.dashboard._html import render
from tooltrace.dashboard._pages import call as call_page


def recorded(name, *answers):
    @tooltrace.traced(name=name)
    def run():
        if isinstance(answer, Exception):
            raise answer
        return answer

    with tooltrace.testing.capture() as records:
        for answer in answers:  # noqa: B007 - `run` reads it, so that it is no argument
            with suppress(Exception):
                run()
    return records


@pytest.fixture
def shown(store):
    """A function giving a call's explanation, its text, and each block of lines in it."""

    def show(call, *others):
        with fill_store(store, [call, *others]).session() as session:
            [call] = session.records("id = $id", {"id": call.id})
            verdict = explain_verdict(session, call, load_file())
        page = render("call.verdict_section", call=call, verdict=verdict)
        blocks = [html.unescape(block) for block in re.findall(r"(?s)<pre>(.*?)</pre>", page)]
        return verdict, " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split()), blocks

    return show


@pytest.mark.parametrize(
    "answer",
    [
        "Error: this is the log's first line\nand its second",
        '<b>"Closed"</b> for C:\\repairs\x1b[0m until 12:30',
        "a@example.com is over the limit for today",
        "服务繁忙，请稍后再试" * 100,
        {"note": 'the "shop" is closed', "rows": list(range(1000))},
        {"password": "hunter2", "note": "closed for repairs"},
        KeyError("no rows in /srv/orders.db"),
    ],
    ids=lambda answer: ascii(answer)[:24],
)
def test_each_block_of_lines_gives_the_outcome_that_it_promises(config_file, shown, answer):
    name = 'files."read[0]*'
    verdict, _, blocks = shown(*recorded(name, answer, "3 fine results"))
    assert [offer.changed_calls for offer in verdict.suggestions] == [1] * 5
    for offer in verdict.suggestions:
        assert offer.lines in blocks
        config_file(offer.lines)
        call, other = recorded(name, answer, "3 fine results")
        assert (list_for(call.outcome, call.expected), other.outcome_rule) == (offer.key, None)


def test_it_names_the_rule_and_what_it_goes_by(shown):
    _, text, blocks = shown(*recorded("read", "Error: disk full", "Error: it is a log"))
    assert "The rule error_label made it error, since the result reads as a failure" in text
    assert blocks[:2] == [
        '[tools.read]\nok = ["Error: disk full"]',
        "[tools.read]\ntext_rules = false",
    ]
    assert re.findall(r"It changes (\d+)", text)[:2] == ["1", "2"]


@pytest.mark.parametrize("is_refresh", [False, True])
def test_the_call_is_drawn_before_its_corrections_are_counted(store, monkeypatch, is_refresh):
    """On a refresh the earlier verdict stays, so no draft may replace it."""
    [call] = recorded("read", "Error: disk full")
    opened, steps = fill_store(store, [call]), []

    def count(*arguments):
        steps.append("count")
        return explain_verdict(*arguments)

    monkeypatch.setattr(call_page, "explain_verdict", count)
    monkeypatch.setattr(call_page, "draw", lambda macro, **_: steps.append(macro[5:]))
    monkeypatch.setattr(call_page.st, "query_params", {"id": call.id})
    call_page.show(SimpleNamespace(session=opened.session, store=opened, is_refresh=is_refresh))
    draft = [] if is_refresh else ["verdict_section"]
    assert steps == ["detail", *draft, "record", "count", "verdict_section"]


def test_it_says_what_the_file_decided(config_file, shown):
    [earlier] = recorded("shop", "We are closed")
    config_file('[tools.shop]\nerror = ["closed"]')
    assert 'Without tooltrace.toml it would be ok. The file lists "closed"' in shown(earlier)[1]


@pytest.mark.parametrize(
    ("file", "has_table"),
    [
        ("", False),
        ('[tools.shop]\nerror = ["closed"]', True),
        ('[tools."*"]\nerror = ["closed"]', False),
        ('[tools."*"]\nerror = ["closed"]\n[tools.shop]\nrisk = "read"', True),
        ('[tools.shop]\nerror = ["shadowed"]\n[tools."sh*"]\nerror = ["closed"]', False),
    ],
)
def test_the_lines_work_with_the_tables_that_the_file_has(
    config_file, shown, store, file, has_table
):
    config_file(file)
    calls = recorded("shop", "Sold out", "Sold out", "We are closed", "Ordered")
    calls += recorded("ship", "Sold out")
    offer = shown(*calls)[0].suggestions[0]
    assert (offer.changed_calls, offer.has_table) == (2, has_table)
    header, key = offer.lines.split("\n")
    edited = re.sub(r"(?m)^\[tools.shop\](\nerror.*)?", f"{header}\n{key}", file)
    config_file(edited if has_table else f"{file}\n{offer.lines}")
    with open_store(store).session() as session:
        outcomes = [call.outcome for call in session.records()]
    assert outcomes == ["error", "error", "error" if file else "ok", "ok", "ok"]


@pytest.mark.parametrize(
    "fields",
    [
        {"outcome": "error", "outcome_rule": "error_if", "error_message": "bad"},
        {"outcome": "error", "outcome_rule": "process_died", "error_message": "it died"},
        {"outcome": "unknown_tool", "outcome_rule": "unknown_tool", "error_message": "no such"},
        {"outcome": "ok"},
    ],
)
def test_it_offers_no_lines_that_could_not_work(shown, fields):
    assert shown(make_record(**fields))[2] == []


def test_it_says_when_no_words_set_a_call_apart(shown):
    _, text, blocks = shown(*recorded("track", *(f"Shipment for order {n}" for n in range(9))))
    assert "no words that the tool's other calls lack" in text
    assert blocks == []


def results(template, count, chance):
    """Samples of one kind. The city is an argument, and the other values are not."""
    for _ in range(count):
        city = chance.choice(["oslo", "rome", "lima"])
        carrier, way = chance.choice(["DHL", "UPS"]), chance.choice(["truck", "ship"])
        values = {"n": chance.randrange(999), "city": city, "carrier": carrier, "way": way}
        yield CallText(template % values, f'{{"city":"{city}"}}')


@pytest.mark.parametrize("count", [1, 20, 150])
@pytest.mark.parametrize(
    ("kind", "other"),
    [
        ("Shipment for order %(n)d could not be located", "Shipment for order %(n)d is on its way"),
        ("Error: query returned no rows", "Error: query has a syntax error at %(n)d"),
        (
            "Order %(n)d via %(way)s, %(carrier)s: lost",
            "Order %(n)d via %(way)s, %(carrier)s: sent",
        ),
        ("Weather in %(city)s: station offline", "Weather in %(city)s: %(n)d degrees"),
        ('{"id":%(n)d,"state":"STALE"}', '{"id":%(n)d,"state":"FRESH"}'),
        ("Item %(n)d is not in stock", "Item %(n)d is in stock"),
        ("Error: HTTP 404 from the shop", "Error: HTTP 503 from the shop"),
        ("订单 %(n)d 的物流信息暂时查不到", "订单 %(n)d 的物流信息：已发货"),
    ],
)
def test_the_phrase_is_in_every_call_of_the_kind_and_in_no_other(kind, other, count):
    chance = Random(count)
    call, *alike = results(kind, count, chance)
    others = [*results(other, 80, chance), *results("Cached copy %(n)d", 5, chance)]
    phrase = distinctive_phrase(call, alike + others)
    assert all(phrase in each.text for each in (call, *alike)), phrase
    assert not any(phrase in each.text for each in others), phrase


def test_there_is_no_phrase_if_other_calls_have_all_its_words():
    call, longer = (
        CallText("Payment accepted", None),
        CallText("Payment accepted, then undone", None),
    )
    assert distinctive_phrase(call, [call] * 9 + [longer] * 3 + [CallText("Busy", None)]) is None
    assert (
        distinctive_phrase(call, [call._replace(has_same_verdict=False), CallText("Hm", None)])
        is None
    )


_PARTS = ["a@example.com", "password=hunter2", "/srv/a.txt", "12:30:01", "\n", " ", "x" * 490, "ß"]


@given(st.lists(st.sampled_from(_PARTS) | st.text(max_size=30), max_size=8).map(" ".join))
def test_a_phrase_taken_from_a_masked_preview_matches_the_original(text):
    phrase = distinctive_phrase(CallText(Redactor().text(text, 500), None), [])
    if phrase is not None:
        assert correct(SUCCESS, ToolRules(error=(phrase,)), head_and_tail(text)).key == "error"
        assert "REDACTED" not in phrase
