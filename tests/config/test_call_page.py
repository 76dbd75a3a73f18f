"""The Call page says which rule decided, and its lines do correct such a call."""

import html
import re
from contextlib import suppress

import pytest

import tooltrace
from support.stores import make_record
from tooltrace._analysis.views.verdict import explain_verdict
from tooltrace._config import load_file
from tooltrace.dashboard._html import render


def recorded(answer, name):
    @tooltrace.traced(name=name)
    def run():
        if isinstance(answer, Exception):
            raise answer
        return answer

    with tooltrace.testing.capture() as records, suppress(Exception):
        run()
    return records[0]


def shown(call):
    """Return the verdict's text, and each block of lines in it."""
    page = render("call.why", call=call, verdict=explain_verdict(call, load_file()))
    blocks = [html.unescape(block) for block in re.findall(r"(?s)<pre>(.*?)</pre>", page)]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split()), blocks


@pytest.mark.parametrize(
    "answer",
    [
        "Error: this is the log's first line\nand its second",
        '<b>"Closed"</b> for C:\\repairs\x1b[0m until 12:30',
        "a@example.com is over the limit for today",
        "服务繁忙，请稍后再试" * 100,
        {"note": 'the "shop" is closed', "rows": list(range(1000))},
        {"password": "hunter2", "note": "closed for repairs"},
        [{"at": 1.5, "note": None}],
        KeyError("no rows in /srv/orders.db"),
        TimeoutError("no such column: timeout"),
    ],
    ids=lambda answer: ascii(answer)[:24],
)
def test_each_block_of_lines_gives_the_outcome_that_it_promises(config_file, answer):
    name = 'files."read[0]*'
    call = recorded(answer, name)
    verdict, (_, blocks) = explain_verdict(call, load_file()), shown(call)
    promised = {lines: outcome for outcome, lines in verdict.corrections}
    assert len({call.outcome, *promised.values()}) == 5
    assert promised.keys() <= set(blocks)
    for lines in blocks:
        assert lines.count("\n") == 1
        config_file(lines)
        assert recorded(answer, name).outcome == promised.get(lines, "ok")


def test_it_names_the_rule_and_what_it_goes_by():
    text, blocks = shown(recorded("Error: disk full", "read"))
    assert "The rule error_label made it error, since the result reads as a failure" in text
    assert blocks[:2] == [
        '[tools.read]\nok = ["Error: disk full"]',
        "[tools.read]\ntext_rules = false",
    ]
    text, blocks = shown(recorded("We are closed", "read"))
    assert "No rule found a failure" in text
    assert blocks[0] == '[tools.read]\nerror = ["We are closed"]'


def test_it_keeps_what_the_file_already_lists(config_file):
    earlier = recorded("We are closed", "shop")
    config_file('[tools.shop]\nerror = ["closed"]')
    assert "as it is now, such a call is error" in shown(earlier)[0]
    text, _ = shown(recorded("We are closed", "shop"))
    assert 'a list in tooltrace.toml matched. The file lists "closed"' in text
    text, blocks = shown(recorded("Sold out", "shop"))
    assert "set this key in the tool's table" in text
    assert blocks[0] == '[tools.shop]\nerror = ["closed", "Sold out"]'


@pytest.mark.parametrize(
    "fields",
    [
        {"outcome": "error", "outcome_rule": "error_if", "error_message": "bad"},
        {"outcome": "error", "outcome_rule": "process_died", "error_message": "it died"},
        {"outcome": "unknown_tool", "outcome_rule": "unknown_tool", "error_message": "no such"},
        {"outcome": "ok"},
    ],
)
def test_it_offers_no_lines_that_could_not_work(fields):
    assert shown(make_record(**fields))[1] == []
