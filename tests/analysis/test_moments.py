"""A typed time is read as it was meant, or refused."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.processes import run_cli
from tooltrace._analysis.moments import parse_moment
from tooltrace._errors import InputError

NOW = datetime(2026, 12, 26, 12, tzinfo=UTC)
NEW_YORK = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-12-25 9:00", "2026-12-25T14:00Z"),
        ("2026-07-01 09:00", "2026-07-01T13:00Z"),
        ("20261225T0900", "2026-12-25T14:00Z"),
        ("2026-W52-5", "2026-12-25T05:00Z"),
        ("2026-12-25T09:00-11:00", "2026-12-25T20:00Z"),
        ("2026-12-25 14:30-05:00", "2026-12-25T19:30Z"),
        ("2026-12-25 02:00:00-05:00", "2026-12-25T07:00Z"),
        ("2026-12-25 02:00:00 -03", "2026-12-25T05:00Z"),
        ("2026-12-25 09:00+11:00", "2026-12-24T22:00Z"),
        ("2026-11-01 01:30 EDT", "2026-11-01T05:30Z"),
        ("2026-11-01 01:30:00 est", "2026-11-01T06:30Z"),
        ("8:00", "2026-12-25T13:00Z"),
        ("8:00Z", "2026-12-26T08:00Z"),
        ("2026-12-01 10.30", "2026-12-01T15:30Z"),
        ("25.12.2026 10.30.15", "2026-12-25T15:30:15Z"),
        ("2026-12-01 10:30:00,5", "2026-12-01T15:30:00.5Z"),
        ("2026-12-25 3:00 PM", "2026-12-25T20:00Z"),
        ("2026-12-01 10:30 GMT+8", "2026-12-01T02:30Z"),
        ("2026/12/01", "2026-12-01T05:00Z"),
        ("12/25/2026", "2026-12-25T05:00Z"),
        ("December 1st, 2026 at 12am", "2026-12-01T05:00Z"),
        ("2026年12月1日 10：30", "2026-12-01T15:30Z"),
        ("Tue Dec 1 02:43:38 UTC 2026", "2026-12-01T02:43:38Z"),
        ("Tue Dec 1 02:43:38 2026 -0500", "2026-12-01T07:43:38Z"),
        ("Tue, 01 Dec 2026 02:43:38 GMT", "2026-12-01T02:43:38Z"),
        ("yesterday", "2026-12-25T05:00Z"),
        ("14:30 today", "2026-12-26T19:30Z"),
        ("now", "2026-12-26T12:00Z"),
        ("7 days", "2026-12-19T12:00Z"),
        ("1h30m ago", "2026-12-26T10:30Z"),
    ],
)
def test_a_time_is_in_the_zone_given_unless_it_names_its_own(text, expected):
    assert parse_moment("since", text, NOW, NEW_YORK) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("2026-12-25 12:00-18:00", "looks like a range"),
        ("2026-12-25 09:00-11:00", "looks like a range"),
        ("2026-12-25 9:00 - 11:00", "looks like a range"),
        ("2026-12-25 09:00:00-11:00:00", "looks like a range"),
        ("2026-12-25 09-11", "looks like a range"),
        ("22:00-02:00", "looks like a range"),
        ("2026-12-25T12:00-18:00", "no place has"),
        ("2026-12-20/23", "must be an age"),
        ("2026-12-20-23", "must be an age"),
        ("2026-12-25+08:00", "must be an age"),
        ("01/02/2026", "could be 2026-01-02 or 2026-02-01"),
        ("6M", "minutes or months"),
        ("3 months ago", "vary in length"),
        *(
            (text, "must be an age")
            for text in (
                *("10.30", "2026-12-01 10.5", "2026-12-01T10.30", "2026-12-01 10:30.5"),
                *("2026/13/01", "25/12/26", "Dec 2026", "Dec 1", "Mon Dec 2026", "Mon 1 Dec 2026"),
                *("2026120110", "2026-12-01 10:00 11:00", "9am-11am", "monday", ""),
            )
        ),
        ("2026-12-25 12:00 CET", "another zone"),
        ("2026-11-01 01:30", "2026-11-01T01:30:00-04:00 or 2026-11-01T01:30:00-05:00"),
        ("2026-03-08 02:30", "never happened"),
    ],
)
def test_text_with_two_meanings_or_none_is_refused(text, says):
    with pytest.raises(InputError, match=says):
        parse_moment("since", text, NOW, NEW_YORK)


@given(st.integers(0, 4 * 10**9), st.integers(-48, 56))
def test_any_time_that_python_prints_is_read_back(seconds, quarters):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=15 * quarters)))
    for text in (str(moment), moment.isoformat()):
        assert parse_moment("since", text, NOW) == moment


@pytest.mark.parametrize(
    ("text", "says"), [("2026-12-25 12:00-18:00", "range"), ("2026-11-01 01:30", "twice")]
)
def test_the_commands_refuse_it_too(text, says):
    env = {"TZ": "EST5EDT,M3.2.0,M11.1.0"}
    assert says in run_cli("report", "--since", text, env=env, expect=2).stderr
