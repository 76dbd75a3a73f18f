"""How soon `tooltrace watch` tells of an outage, and how rarely it speaks when all is well.

    python benchmarks/watch.py [--outages 10] [--canaries 100] [--weeks 1] [--seed 0]

The real watcher reads a real store, on a clock that this script sets, so the figures do not depend
on the machine. Exits 1 when a bar is missed.
"""

import argparse
import math
import os
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from tooltrace._analysis.scope import Scope
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._services.watch.delivery import Destination
from tooltrace._services.watch.messages import Message
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import open_store

MAX_TO_ANNOUNCE = timedelta(minutes=2)
MAX_TO_RESOLVE = timedelta(minutes=10)
MAX_MESSAGES_A_WEEK = 1
MIN_CANARIES_NAMED = 0.95
SECOND, MINUTE, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
# In the future, where the store's retention cannot reach.
START = datetime(2100, 1, 4, tzinfo=UTC)
_ids = count()


class Inbox(Destination):
    def __init__(self) -> None:
        super().__init__("", "inbox")
        self.now = START
        self.received: list[tuple[datetime, Message]] = []

    def send(self, message: Message) -> None:
        self.received.append((self.now, message))


def watch(
    records: Iterable[CallRecord], first: datetime, last: datetime, every: timedelta
) -> list[tuple[datetime, Message]]:
    """Return the messages that looks from `first` to `last` give. None sees a later call."""
    with tempfile.TemporaryDirectory() as folder:
        store, inbox = open_store(Path(folder)), Inbox()
        watcher = Watcher(store, [inbox], filters=Scope(), log=print)
        # The looks share this session, which saves opening the database for each.
        with store.session() as session:
            session.add(records)
            for look in range((last - first) // every + 1):
                inbox.now = first + look * every
                assert watcher.run_once(inbox.now).unreadable is None
        return inbox.received


def call(chance: random.Random, tool: str, at: datetime, rate: float, **fields) -> CallRecord:
    """Return a call that fails at this rate, and has heavy-tailed latency."""
    seconds = chance.lognormvariate(-2, 0.8)
    if chance.random() < 0.02:
        seconds *= 10 * chance.paretovariate(1.2)
    if chance.random() < rate:
        [outcome] = chance.choices(
            (Outcome.ERROR, Outcome.TIMEOUT, Outcome.INVALID_ARGS), (6, 2, 2)
        )
        fields |= {"outcome": outcome, "error_message": "Connection reset"}
    elif chance.random() < 0.005:
        fields |= {"outcome": Outcome.CANCELLED}
    else:
        result = "no matches" if chance.random() < 0.2 else str(chance.random())
        fields |= {"outcome": Outcome.OK, "output_hash": result, "output_chars": 200}
    return CallRecord(
        id=f"{next(_ids):024x}",
        service="shop",
        tool=tool,
        started_at=at,
        duration_seconds=seconds,
        arguments_hash=str(chance.random()),
        **fields,
    )


def healthy(chance: random.Random, days: float, calls_a_day: int) -> Iterator[CallRecord]:
    """Yield calls of 30 tools with a daily cycle, daily releases, three hosts and retries."""
    rates = {f"tool_{n}": chance.choice((0, 0.005, 0.015, 0.03)) for n in range(30)}
    weights = [1 / (n + 1) for n in range(30)]
    day = 0.0
    while day < days:
        day += chance.expovariate(calls_a_day * (1 + 0.7 * math.sin(2 * math.pi * day)))
        [tool] = chance.choices(list(rates), weights)
        fields = {"release": f"1.{int(day + chance.random() / 24)}", "host": chance.choice("abc")}
        record = call(chance, tool, START + day * DAY, rates[tool], **fields)
        yield record
        if record.error_message:
            # A retry fails far more often than a first try.
            yield call(chance, tool, record.started_at + SECOND, 0.3, retry_of=record.id, **fields)


def outage(seed: int) -> tuple[timedelta, timedelta, int]:
    """Return how long the two messages took, and how many there were in all."""
    chance = random.Random(seed)
    usual, during = chance.choice((0, 0.01, 0.03)), chance.choice((1, 1, 0.9))
    down = START + chance.choice((1, 6, 24)) * 60 * MINUTE + chance.random() * MINUTE
    up = down + chance.uniform(3, 15) * MINUTE
    last = up + MAX_TO_RESOLVE + MINUTE
    times = (START + number * SECOND for number in range((last - START) // SECOND))
    records = [call(chance, "pay", at, during if down <= at < up else usual) for at in times]
    records += healthy(chance, (last - START) / DAY, 5_000)
    received = watch(records, down.replace(second=0, microsecond=0) - MINUTE, last, 30 * SECOND)
    told = {
        message.event: at
        for at, message in reversed(received)
        if any(finding.tool == "pay" for finding in message.findings)
    }
    never = last + DAY
    return told.get("opened", never) - down, told.get("resolved", never) - up, len(received)


def canary_is_named(seed: int) -> bool:
    """For an hour, a release gets a tenth of 10 calls a minute, and fails 40% of them."""
    chance = random.Random(seed)
    usual, now = chance.choice((0, 0.01, 0.03)), START + 6 * 60 * MINUTE
    records = list(healthy(chance, (now - START) / DAY, 5_000))
    for number in range((now - START) // (6 * SECOND)):
        at = START + number * 6 * SECOND
        is_canary = now - at < 60 * MINUTE and chance.random() < 0.1
        release, rate = ("canary", 0.4) if is_canary else ("stable", usual)
        records.append(call(chance, "pay", at, rate, release=release, host=chance.choice("abc")))
    return any(
        (finding.tool, finding.evidence.get("value")) == ("pay", "canary")
        for _, message in watch(records, now, now, MINUTE)
        for finding in message.findings
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--outages", type=int, default=10)
    parser.add_argument("--canaries", type=int, default=100)
    parser.add_argument("--weeks", type=int, default=1)
    parser.add_argument("--calls-a-day", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["TOOLTRACE_CONFIG"] = "off"
    passed = True
    for seed in range(options.seed, options.seed + options.outages):
        announced, resolved, messages = outage(seed)
        passed &= timedelta(0) <= announced <= MAX_TO_ANNOUNCE and messages == 2
        passed &= timedelta(0) <= resolved <= MAX_TO_RESOLVE
        print(
            f"outage {seed}: announced after {announced.total_seconds():.0f} s, resolved after "
            f"{resolved.total_seconds():.0f} s, {messages} messages",
            flush=True,
        )
    named = sum(map(canary_is_named, range(options.seed, options.seed + options.canaries)))
    passed &= named >= MIN_CANARIES_NAMED * options.canaries
    print(f"canaries named: {named} of {options.canaries}", flush=True)
    for seed in range(options.seed, options.seed + options.weeks):
        records = list(healthy(random.Random(seed), 7, options.calls_a_day))
        received = watch(records, START, START + 7 * DAY, 5 * MINUTE)
        passed &= len(received) <= MAX_MESSAGES_A_WEEK
        print(f"healthy week {seed}: {len(records):,} calls, {len(received)} messages", flush=True)
        for at, message in received:
            print(f"  after {at - START}: {message.text!r}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
