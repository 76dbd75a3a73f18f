"""An outage that passes for success is found, and a tool that always says one thing is not."""

import tomllib
from datetime import datetime

import pytest

import tooltrace
from support.traffic import WINDOW, at, calls

NOTICE = "<h1>We will be right back</h1> Please hold"
DOWN = {"output_hash": "notice", "output_preview": NOTICE}


def test_it_quotes_the_result_and_says_since_when(reader_of):
    strays = calls("t", 4, seed=1, between=(0.75, 0.95))
    cached = calls("t", 30, seed=2, between=(0.7, 1), cache_hit=True)
    [finding] = reader_of(
        calls("t", 200, between=(0, 0.7)), calls("t", 80, between=(0.7, 1), **DOWN), strays, cached
    ).findings()
    assert (finding.kind, finding.severity, finding.ongoing) == ("same_output", "high", True)
    assert NOTICE in finding.summary
    assert abs(datetime.fromisoformat(finding.evidence["started_at"]) - at(0.7)) < WINDOW / 50
    assert (finding.evidence["same_results"], finding.evidence["calls"]) == (80, 84)


def no_matches(share):
    return lambda chance, _: "none" if chance.random() < share else str(chance.random())


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({"output_hash": "sent"}, {"output_hash": "sent"}),
        ({"output_hash": "sent"}, {"output_hash": "queued"}),
        ({"output_hash": lambda chance, _: chance.choice("yn")}, {"output_hash": "y"}),
        ({"output_hash": no_matches(0.8)}, {"output_hash": "none"}),
        ({"output_hash": no_matches(0.2)}, {"output_hash": "none"}),
        ({}, {"output_hash": "same", "arguments_hash": lambda chance, _: chance.choice("abc")}),
    ],
)
def test_a_usual_answer_or_a_repeated_question_is_no_outage(earlier, later, reader_of):
    reader = reader_of(
        calls("t", 200, between=(0, 0.9), **earlier), calls("t", 14, between=(0.9, 1), **later)
    )
    assert reader.findings() == []


def test_it_is_gone_once_results_vary_again(reader_of):
    spell = calls("t", 50, between=(0.4, 0.6), **DOWN)
    reader = reader_of(calls("t", 50, between=(0, 0.4)), spell, calls("t", 20, between=(0.6, 1)))
    assert reader.findings() == []
    assert [finding.kind for finding in reader.findings(until=at(0.6))] == ["same_output"]


@pytest.mark.parametrize(
    "notice",
    [
        NOTICE,
        {"state": "zzz"},
        {"message": 'We\'re "napping" until\nlater', "to": "a@b.example"},
        "小二正在休息，请稍候",
    ],
)
def test_the_lines_that_it_gives_make_the_result_a_failure(notice, config_file):
    @tooltrace.traced(name="geo.look*up")
    def look_up(number):
        return f"place {number}" if number % 100 < 20 else notice

    for number in range(40):
        look_up(number)
    [finding] = tooltrace.read().findings()
    lines = finding.evidence["config_lines"]
    assert all(line in finding.advice for line in lines.splitlines())
    assert tomllib.loads(lines)
    assert "changes 20 stored calls" in finding.advice
    config_file(lines)
    look_up(100)
    look_up(150)
    assert [call.outcome for call in tooltrace.read().calls(limit=2)] == ["ok", "error"]
