"""A finding says whether it still goes on, keeps its key, and gives its tool a status."""

import random
from datetime import datetime, timedelta

import pytest

from support.stores import make_record
from support.traffic import START, at, calls
from tooltrace._analysis.assessment import assess
from tooltrace._analysis.scope import Scope
from tooltrace._store import open_store

DOWN = {"outcome": "error", "error_type": "ConnectionError", "error_message": "refused"}


def steady(tool, seconds, failure_rate, every=1, **fields):
    """A call every so many seconds from `START`. The rate is a function of the seconds passed."""
    chance = random.Random(tool)
    return [
        make_record(
            tool=tool,
            started_at=START + timedelta(seconds=second),
            **(DOWN | fields if chance.random() < failure_rate(second) else {}),
        )
        for second in range(0, seconds, every)
    ]


@pytest.fixture
def look_at(store):
    """Store the records, and return what gives the assessment so many seconds after `START`."""
    with open_store(store).session() as session:

        def look(seconds):
            now = START + timedelta(seconds=seconds)
            return assess(session, Scope(), now=now, only_urgent=True)

        def fill(records):
            session.add(records)
            return look

        yield fill


def alarms(found):
    return [each for each in found if each.severity == "high" and each.ongoing]


def test_a_tool_that_is_down_now_is_unhealthy_and_first_whatever_its_average(reader_of):
    day, outage = 86_400, 45 * 60
    down = steady("down", day, lambda second: second >= day - outage, every=60)
    reader = reader_of(down, steady("flaky", day, lambda second: 0.5 * (second < day / 2), 300))
    first, second = reader.health(since="all")
    assert (first.tool, first.status, first.success_rate > 0.96) == ("down", "unhealthy", True)
    assert first.reason.startswith("Failures rose from 0% to 100%")
    assert (second.status, second.reason.endswith("latest calls are fine.")) == ("unhealthy", True)
    assert [(each.tool, each.ongoing) for each in reader.findings(since="all")] == [
        ("down", True),
        ("flaky", False),
    ]


HISTORIES = {
    "flawless": lambda second: 0,
    "noisy": lambda second: 0.04,
    "a worse outage long ago": lambda second: 1 if 1000 < second < 3000 else 0.02,
    "an outage minutes ago": lambda second: 1 if 5000 < second < 5800 else 0.02,
    "many outages": lambda second: 1 if second % 1000 in range(300, 400) else 0.01,
    "down at first": lambda second: 1 if second < 4000 else 0.01,
    "worse than it was": lambda second: 0.04 if second > 2000 else 0,
}


@pytest.mark.parametrize("history", HISTORIES)
def test_an_outage_shows_within_a_minute_and_its_end_within_two(history, look_at):
    start, end, earlier = 6000, 6300, HISTORIES[history]
    rate = lambda s: earlier(s) if s < start else 1 if s < end else 0.01  # noqa: E731
    look = look_at(steady("t", 7000, rate))
    if history != "worse than it was":
        assert alarms(look(start - 1).findings) == []
    for seconds in (start + 30, end - 1):
        [row], found = look(seconds)
        [step] = [each for each in alarms(found) if each.kind == "regression"]
        began = datetime.fromisoformat(step.evidence["started_at"]) - START
        assert began.total_seconds() == pytest.approx(start, abs=10)
        assert row.status == "unhealthy"
        assert "shop/t/failing" in {each.key for each in alarms(found)}
    assert alarms(look(end + 120).findings) == []
    if history == "noisy":
        assert alarms(look(end + 600).findings) == []


def test_stray_failures_after_an_outage_do_not_bring_it_back(look_at):
    strays = (6246, 6266, 6284)
    look = look_at(steady("t", 6400, lambda s: 0.9 if 6000 < s < 6240 else s in strays or 0.01))
    assert not any(alarms(look(seconds).findings) for seconds in (6270, 6290, 6330, 6390))


def test_a_tool_that_went_quiet_has_not_recovered(look_at):
    look = look_at(steady("t", 700, lambda second: second > 600))
    assert len(alarms(look(80_000).findings)) == 1


def test_an_outage_that_only_eased_goes_on(look_at):
    look = look_at(steady("t", 4000, lambda s: 0 if s < 2000 else 1 if s < 3000 else 0.3))
    assert all(alarms(look(seconds).findings) for seconds in (3200, 3800))


def test_an_agent_that_keeps_retrying_a_dead_tool_shows_an_outage(look_at):
    look = look_at(steady("t", 2100, lambda second: second > 2000, retry_of="earlier"))
    assert [each.key for each in alarms(look(2060).findings)] == ["shop/t/failing"]


def test_a_key_survives_one_finding_covering_another(reader_of):
    reader = reader_of(steady("t", 3000, lambda second: second > 2000, every=5))
    early, whole, late = (
        reader.findings(**period)[0]
        for period in (
            {"until": START + timedelta(seconds=2060)},
            {},
            {"since": START + timedelta(seconds=2500)},
        )
    )
    assert [(each.kind, each.covers) for each in (early, whole, late)] == [
        ("regression", ()),
        ("regression", ("failing",)),
        ("failing", ()),
    ]
    assert early.key == whole.key == late.key


def test_different_problems_have_different_keys(reader_of):
    found = reader_of(
        steady("t", 3000, lambda second: 0.9 if second > 2000 else 0.2, every=5),
        calls("a/b", 9, **DOWN),
        calls("b", 9, service="shop/a", **DOWN),
        calls("invented", 9, outcome="unknown_tool"),
        calls("made_up", 9, outcome="unknown_tool"),
    ).findings()
    assert len({finding.key for finding in found}) == len(found) == 6


SAME = {"conversation_id": "c1", "arguments_hash": "a", "output_hash": "o"}


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("failing", DOWN),
        ("bad_argument", {"outcome": "invalid_args", "invalid_fields": ("date",)}),
        ("stuck", {"outcome": "cancelled"}),
        ("large_output", {"output_chars": 40_000}),
        ("empty_output", {"output_chars": 0}),
        ("wasted_retries", DOWN | {"attempts": 3}),
        ("unknown_tool", {"outcome": "unknown_tool"}),
        ("loop", SAME),
        ("repeated_write", SAME | {"risk": "irreversible"}),
        ("cacheable", {"arguments_hash": "a", "output_hash": "o", "risk": "read"}),
    ],
)
def test_each_kind_is_ongoing_until_the_latest_calls_are_free_of_it(kind, fields, assessed):
    look = assessed(
        calls("t", 150, between=(0, 0.5), **fields),
        calls("t", 120, between=(0.5, 1), risk=fields.get("risk")),
    )
    for share, is_ongoing in ((0.5, True), (1, False)):
        [finding] = [each for each in look(at(share)).findings if each.kind == kind]
        assert finding.ongoing == is_ongoing


def test_an_unhealthy_tool_gives_its_reason_without_a_finding(reader_of):
    reader = reader_of(
        calls("thin", 2, **DOWN), calls("hung", 1, outcome="cancelled"), calls("fine", 9)
    )
    assert reader.findings() == []
    assert {row.tool: row.reason for row in reader.health()} == {
        "thin": "2 of 2 calls failed, against an objective of 95% success.",
        "hung": "The caller stopped waiting for 1 of 1 call, so it may be hanging.",
        "fine": None,
    }
