"""Findings that compare the present with earlier weeks: silence and drift."""

import random

import pytest

from support.incidents import (
    DAY,
    DOWN,
    HOUR,
    MINUTE,
    MONDAY,
    call,
    office_hours,
    steady,
    times,
)


def working(chance, until, load, service):
    every = times(chance, MONDAY, until, MINUTE)
    return [call(chance, at, service=service) for at in every if chance.random() < load(at)]


def silent(look, now, **scope):
    found = look(now, since=now - HOUR, **scope).findings
    return {each.service for each in found if (each.kind, each.tool) == ("silence", "_all")}


def test_services_that_fall_silent_together_are_listed_by_name(assessed):
    chance, stop, names = random.Random(0), MONDAY + 2 * DAY, list("abcdef")
    look = assessed(*(working(chance, stop, lambda at: 1, name) for name in reversed(names)))
    found = look(stop + HOUR, since=stop - HOUR).findings
    assert [each.service for each in found if each.kind == "silence"] == names


def test_silence_is_told_in_working_hours_and_never_at_night_or_at_the_weekend(assessed):
    chance, stop = random.Random(0), MONDAY + 8 * DAY + 12 * HOUR
    nightly = [
        call(chance, MONDAY + day * DAY + n * MINUTE, service="script")
        for day in range(8)
        for n in range(20)
    ]
    look = assessed(
        working(chance, stop, office_hours, "stops"),
        working(chance, stop - 16 * HOUR, office_hours, "never_starts"),
        working(chance, stop, office_hours, "claude-code"),
        nightly,
    )
    ordinary = (2 * DAY + 3 * HOUR, 4 * DAY + 22 * HOUR, 5.5 * DAY, 6.5 * DAY, 7 * DAY + 7 * HOUR)
    assert not any(silent(look, MONDAY + time) for time in ordinary)
    assert silent(look, stop + 3 * MINUTE) == {"never_starts"}
    assert silent(look, stop + 40 * MINUTE) == silent(look, stop + 14 * HOUR)
    assert silent(look, stop + 40 * MINUTE) == {"stops", "never_starts"}


def test_a_busy_service_is_missed_within_minutes_but_a_replaced_release_is_not(assessed):
    chance, stop = random.Random(0), MONDAY + DAY + 3 * HOUR

    def release(at):
        return {"release": "1" if at < stop - HOUR else "2"}

    look = assessed(steady(chance, MONDAY, stop, MINUTE / 6, release))
    assert silent(look, stop + 2 * MINUTE) == set()
    assert silent(look, stop, where=(("release", ("1",)),)) == set()
    [finding] = look(stop + 6 * MINUTE).findings
    assert (finding.key, finding.severity) == ("shop/_all/silence", "high")
    assert silent(look, stop + 6 * HOUR) == {"shop"}


@pytest.mark.parametrize("period", [HOUR, 14 * DAY])
def test_a_slow_rise_is_a_drift_in_any_period_and_a_step_is_none(period, assessed):
    chance, now = random.Random(0), MONDAY + 14 * DAY

    def tool(name, rate, factor, every):
        def fields_at(at):
            share = (at - MONDAY) / (now - MONDAY)
            seconds = chance.lognormvariate(-2, 0.5) * factor(share)
            return DOWN if chance.random() < rate(share) else {"duration_seconds": seconds}

        return steady(chance, MONDAY, now, every, fields_at, tool=name)

    _, found = assessed(
        tool("failing", lambda share: 0.002 + 0.043 * share, lambda _: 1, 4 * MINUTE),
        tool("slowing", lambda _: 0, lambda share: 20**share, 20 * MINUTE),
        tool("stepped", lambda _: 0, lambda share: 5 if share > 0.6 else 1, 20 * MINUTE),
        tool("level", lambda _: 0.03, lambda _: 1, 20 * MINUTE),
    )(now, since=now - period)
    assert {
        (each.tool, each.kind, each.severity, each.evidence["measure"])
        for each in found
        if (each.tool, each.kind) != ("stepped", "regression")
    } == {("failing", "drift", "medium", "errors"), ("slowing", "drift", "medium", "latency")}
