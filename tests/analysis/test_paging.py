"""What needs someone now is high, and what happens every day is not."""

import random
from datetime import UTC, datetime

import pytest

from support.incidents import (
    DIED,
    DOWN,
    HOUR,
    INCIDENTS,
    MINUTE,
    MONDAY,
    NO_PROGRAM,
    NOT_FOUND,
    SECOND,
    call,
    error,
    removed_tool,
    steady,
)
from support.stores import fill_store, make_record, start_line, write_segment
from support.traffic import calls
from tooltrace._analysis.finding import is_alarm
from tooltrace._model import journal_format
from tooltrace._model.record import CallEvent

NOON = MONDAY + 12 * HOUR


def mixed(chance, rate, failure, count=600, **fields):
    failing = lambda at: failure if chance.random() < rate else {}  # noqa: E731
    return steady(chance, NOON - count * 10 * SECOND, NOON, 10 * SECOND, failing, **fields)


@pytest.mark.parametrize("incident", INCIDENTS)
def test_an_incident_is_high_within_a_minute(incident, assessed):
    look = assessed(incident(random.Random(1), NOON))
    rows, found = look(NOON + MINUTE, is_repeated=True)
    assert {finding.kind for finding in found if is_alarm(finding)} == {INCIDENTS[incident]}
    assert rows[0].status == "unhealthy"
    assert all(finding.conversations and finding.examples for finding in found)


def test_everyday_misses_count_only_when_they_are_many_or_the_user_set_the_objective(
    assessed, config_file
):
    config_file("[tools.in_file]\nobjective = 0.95")
    chance, red = random.Random(0), error("Exit code 1: 2 failed", "exit_code_1", expected=True)
    rows, found = assessed(
        mixed(chance, 0.08, NOT_FOUND, tool="orders"),
        mixed(chance, 0.25, red, tool="shell"),
        mixed(chance, 0.5, NOT_FOUND, tool="mostly"),
        mixed(chance, 0.15, NOT_FOUND, tool="in_file"),
        mixed(chance, 0.08, NOT_FOUND, tool="in_code", objective=0.99),
    )(NOON)
    counted = {"mostly", "in_file", "in_code"}
    assert {(each.tool, each.severity) for each in found} == {(tool, "high") for tool in counted}
    assert {row.tool for row in rows if row.status != "healthy"} == counted


def test_faults_are_told_by_their_own_error_among_more_misses(assessed):
    chance = random.Random(0)
    _, [finding] = assessed(mixed(chance, 0.3, NOT_FOUND), mixed(chance, 0.24, DOWN))(NOON)
    assert (finding.kind, finding.evidence["error_message"]) == ("failing", DOWN["error_message"])


def test_a_removed_tool_names_its_release_in_any_period_and_fails_the_gate(reader_of, printed):
    start = datetime.now(UTC) - 11 * MINUTE
    reader = reader_of(removed_tool(random.Random(0), start))
    for since in (None, start + MINUTE):
        [finding] = reader.findings(since=since)
        assert (finding.severity, finding.evidence["release"]) == ("high", "2.0")
        assert "release 2.0" in finding.summary
    assert "unknown_tool" in printed("report", "--fail-under", "90%", expect=1).err


def test_an_invented_name_is_high_in_a_tenth_of_the_conversations(reader_of):
    found = reader_of(
        calls("real", 200),
        calls("often", 30, outcome="unknown_tool"),
        calls("seldom", 5, outcome="unknown_tool"),
        # Some agent lacks a tool that goes on working for the others.
        calls("real", 4, seed=1, outcome="unknown_tool"),
    ).findings()
    severities = {finding.evidence["name"]: finding.severity for finding in found}
    assert severities == {"often": "high", "seldom": "medium", "real": "medium"}


def test_a_slowdown_is_high_when_it_is_tenfold_and_by_seconds_and_no_wait_for_a_person(reader_of):
    def step(before, after):
        return lambda chance, share: chance.uniform(0.9, 1.1) * (after if share > 0.7 else before)

    asked = (CallEvent("progress", datetime.now(UTC), "Waiting for approval"),)
    found = reader_of(
        calls("severe", 200, duration_seconds=step(0.2, 25)),
        calls("quick", 200, duration_seconds=step(0.02, 2)),
        calls("mild", 200, duration_seconds=step(5, 25)),
        calls("inferred", 200, duration_seconds=step(0.2, 25), duration_inferred=True),
        calls("approved", 200, duration_seconds=step(0.2, 25), events=asked),
    ).findings()
    severities = {finding.tool: finding.severity for finding in found}
    assert severities == {"severe": "high", "quick": "medium", "mild": "medium"}


@pytest.mark.parametrize("retry_of", [None, "the call before"])
def test_bursts_are_found_at_one_percent_and_scattered_faults_are_not(retry_of, assessed):
    chance, broken = random.Random(0), NO_PROGRAM | {"retry_of": retry_of}
    bursts = [
        call(chance, NOON - hours * HOUR + n * SECOND, conversation_id=str(hours), **broken)
        for hours in (2, 2.5, 3)
        for n in range(4)
    ]
    scattered = mixed(chance, 0.02, error("Connection reset"), 1200, tool="other")
    look = assessed(bursts, mixed(chance, 0, {}, 1200), scattered)
    for now, severity, ongoing in ((NOON - 1.5 * HOUR, "high", True), (NOON, "medium", False)):
        [finding] = [each for each in look(now).findings if each.kind != "wasted_retries"]
        assert (finding.severity, finding.ongoing, finding.conversations) == (severity, ongoing, 3)
        assert NO_PROGRAM["error_message"] in finding.summary


@pytest.mark.parametrize(("hosts_after", "is_kill"), [("xyz", False), ("abc", True)])
def test_a_death_on_each_host_is_a_restart_if_they_were_replaced(hosts_after, is_kill, assessed):
    chance = random.Random(0)

    def host(at):
        return {"host": chance.choice("abc" if at < NOON else hosts_after)}

    look = assessed(
        steady(chance, NOON - 20 * MINUTE, NOON, SECOND, host),
        [call(chance, NOON + n * SECOND, host=name, **DIED) for n, name in enumerate("abc")],
        steady(chance, NOON + 20 * SECOND, NOON + 7 * MINUTE, SECOND, host),
    )
    assert any(map(is_alarm, look(NOON + MINUTE).findings)) is is_kill
    assert not any(map(is_alarm, look(NOON + 7 * MINUTE).findings))


def test_a_wait_for_approval_is_no_hang_but_calls_that_pile_up_are(store, reader_of):
    def running(tool, seconds, said=None):
        begun = make_record(tool=tool, started_at=datetime.now(UTC) - seconds * SECOND)
        yield start_line(begun)
        if said:
            event = CallEvent("progress", begun.started_at, said)
            yield journal_format.encode_line(journal_format.EventLine(begun.id, event))

    segment = write_segment(
        store,
        *running("asks", 600, "Waiting for the manager's approval"),
        *running("forgotten", 7200, "Waiting for the manager's approval"),
        *running("downloads", 40, "Downloading"),
        *running("slow", 400),
        *(line for _ in range(3) for line in running("piles_up", 400)),
    )
    with segment.open("ab") as writer:
        assert journal_format.try_lock(writer.fileno(), shared=False)
        found = reader_of(
            *(calls(tool, 9) for tool in ("asks", "forgotten", "downloads")),
            *(calls(tool, 9, duration_seconds=100) for tool in ("slow", "piles_up")),
        ).findings()
    assert {finding.tool for finding in found} == {"forgotten", "downloads", "piles_up"}


def test_what_touches_more_conversations_leads(store, reader_of):
    fill_store(store, calls("narrow", 90, conversation_id=lambda c, _: c.choice("ab"), **DOWN))
    found = reader_of(calls("wide", 200), calls("wide", 60, seed=1, **DOWN)).findings()
    assert [(each.tool, each.conversations) for each in found] == [("wide", 60), ("narrow", 2)]
    assert "60 conversations" in found[0].summary


@pytest.mark.parametrize(("chars", "is_empty"), [(0, True), (9, False), (None, False)])
def test_a_result_that_was_not_captured_is_not_called_empty(chars, is_empty, reader_of):
    same = calls("t", 12, between=(0.5, 1), output_hash="o", output_chars=chars)
    [finding] = reader_of(calls("t", 60, between=(0, 0.5)), same).findings()
    assert ("empty" in finding.summary) is is_empty
