"""A shop's healthy weeks, and incidents to stage in them. `benchmarks/watch.py` uses them too.

An incident takes a Random and the time at which it begins, and returns the calls from an hour
before it until `LASTS` after. They are of a service of their own.
"""

import itertools
import math
from datetime import UTC, datetime, timedelta

from tooltrace._model.record import CallRecord, Outcome

SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3_600, 86_400))
# A Monday in the future, where the store's retention cannot reach.
MONDAY = datetime(2100, 1, 4, tzinfo=UTC)
LASTS = 10 * MINUTE


def error(message, error_type="returned_error", *, expected=False):
    fields = {"error_type": error_type, "error_message": message, "expected": expected}
    return fields | {"outcome": "error"}


DOWN = error("HTTP 503 Service Unavailable")
NOT_FOUND = error("Error: order not found", expected=True)
NO_PROGRAM = error("spawn /usr/bin/rg ENOENT", "ENOENT")
DIED = error("The process ended during this call.", "process_died") | {
    "outcome_rule": "process_died",
    "duration_seconds": None,
}
_numbers = itertools.count()


def call(chance, at, tool="pay", outcome="ok", **fields):
    usual = {
        "service": "shop",
        "duration_seconds": chance.lognormvariate(-1.6, 0.5),
        "conversation_id": f"{chance.getrandbits(48):x}",
    }
    return CallRecord(
        id=f"{next(_numbers):024x}",
        tool=tool,
        started_at=at,
        outcome=Outcome(outcome),
        **usual | fields,
    )


def times(chance, since, until, every):
    """Yield random times with this mean gap."""
    while (since := since + every * chance.expovariate(1)) < until:
        yield since


def steady(chance, since, until, every, fields_at=lambda at: {}, **fields):
    return [call(chance, at, **fields | fields_at(at)) for at in times(chance, since, until, every)]


def office_hours(at):
    """Return the share of its peak load that a service for offices has at this time."""
    hour = at.hour + at.minute / 60
    return max(math.sin(math.pi * (hour - 7) / 12), 0) * (at.weekday() < 5) * (7 < hour < 19)


def around_the_clock(at):
    hour = at.hour + at.minute / 60
    return (0.55 - 0.45 * math.cos(math.pi * (hour - 3) / 12)) * (1 if at.weekday() < 5 else 0.3)


def healthy(chance, since, until, peak_every, load=around_the_clock, tools=30):
    """Yield conversations with bursts, everyday misses, retries and a rolling release each day."""
    rates = {f"tool_{n}": chance.choice((0, 0.005, 0.015, 0.03)) for n in range(tools)}
    misses = {tool: chance.choice((0, 0, 0.08, 0.2)) for tool in rates}
    weights = [1 / (n + 1) for n in range(tools)]
    days = range((until - since).days + 1)
    bursts = [since + DAY * (day + chance.random()) for day in days]
    for at in times(chance, since, until, peak_every):
        is_burst = any(burst < at < burst + 10 * MINUTE for burst in bursts)
        # A conversation has about four calls, and a burst is four times the load.
        if chance.random() >= load(at) * (1 if is_burst else 0.25):
            continue
        host = chance.randrange(3)
        day = (at - MONDAY - 14 * HOUR - host * 3 * MINUTE).days
        placed = {
            "release": f"1.{day + 1}",
            "host": f"pod-{day + 1}-{host}",
            "conversation_id": f"{chance.getrandbits(48):x}",
        }
        for tool in chance.choices(list(rates), weights, k=chance.randint(1, 7)):
            at += chance.uniform(1, 8) * SECOND
            yield from _use(chance, at, rates[tool], misses[tool], tool=tool, **placed)


def _use(chance, at, failure_rate, miss_rate, **fields):
    seconds = chance.lognormvariate(-2, 0.8)
    if chance.random() < 0.02:
        seconds *= 10 * chance.paretovariate(1.2)
    if chance.random() < failure_rate:
        [outcome] = chance.choices(("error", "timeout", "invalid_args"), (6, 2, 2))
        failure = {"outcome": outcome, "error_message": "Connection reset"}
        failed = call(chance, at, **fields | failure)
        # A retry fails far more often than a first try.
        again = failure if chance.random() < 0.3 else {}
        yield from (failed, call(chance, at + SECOND, retry_of=failed.id, **fields | again))
    elif chance.random() < miss_rate:
        # A model that finds nothing often guesses a few more times.
        for guess in range(chance.choice((1, 1, 1, 1, 1, 1, 2, 3))):
            yield call(chance, at + guess * SECOND, **fields | NOT_FOUND)
    elif chance.random() < 0.005:
        yield call(chance, at, outcome="cancelled", **fields)
    else:
        result = "no matches" if chance.random() < 0.2 else str(chance.random())
        hashes = {"arguments_hash": str(chance.random()), "output_hash": result}
        yield call(chance, at, duration_seconds=seconds, output_chars=200, **fields | hashes)


def _staged(chance, start, during, before=dict):
    def fields_at(at):
        return before() if at < start else during()

    return steady(chance, start - HOUR, start + LASTS, 2 * SECOND, fields_at, service="staged")


def outage_among_misses(chance, start):
    return _staged(chance, start, lambda: DOWN, lambda: NOT_FOUND if chance.random() < 0.08 else {})


def more_misses(chance, start):
    def missing(rate):
        return lambda: NOT_FOUND if chance.random() < rate else {}

    return _staged(chance, start, missing(0.9), missing(0.08))


def removed_tool(chance, start):
    gone = {"release": "2.0", "outcome": "unknown_tool"}
    return _staged(chance, start, lambda: gone, lambda: {"release": "1.9"})


def slowdown(chance, start):
    return _staged(chance, start, lambda: {"duration_seconds": chance.uniform(20, 30)})


def callers_give_up(chance, start):
    return _staged(chance, start, lambda: {"outcome": "cancelled", "duration_seconds": 15})


def killed_workers(chance, start):
    """Six calls of three tools die, and the workers are back at once."""
    deaths = [
        call(chance, start - n * SECOND / 10, f"tool_{n % 3}", service="staged", **DIED)
        for n in range(6)
    ]
    return deaths + _staged(chance, start, *[lambda: {"tool": f"tool_{chance.randrange(3)}"}] * 2)


def missing_program(chance, start):
    """Every call of two conversations fails, among many that go well."""
    filled = [
        call(chance, start + n * 5 * SECOND, service="staged", conversation_id=name, **NO_PROGRAM)
        for name in ("a", "b")
        for n in range(4)
    ]
    return filled + _staged(chance, start, dict)


# Each with the kind of finding that tells of it.
INCIDENTS = {
    outage_among_misses: "regression",
    more_misses: "regression",
    removed_tool: "unknown_tool",
    slowdown: "regression",
    callers_give_up: "stuck",
    killed_workers: "failing",
    missing_program: "regression",
}
