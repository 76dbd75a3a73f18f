"""How soon `tooltrace watch` tells of an incident, and whether it speaks when all is well.

    python benchmarks/watch.py [--outages 10] [--incidents 3] [--canaries 100] [--weeks 20]

The real watcher reads a real store, on a clock that this script sets, so the figures do not depend
on the machine. Exits 1 when a bar is missed.
"""

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from tooltrace._analysis.finding import Severity
from tooltrace._analysis.scope import Scope
from tooltrace._model import journal_format
from tooltrace._model.record import CallEvent, CallRecord
from tooltrace._services.watch.delivery import Destination
from tooltrace._services.watch.messages import Notification
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import open_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import incidents
from support.incidents import DAY, DOWN, HOUR, MINUTE, MONDAY, SECOND, healthy, steady
from support.stores import start_line, write_segment

MAX_TO_ANNOUNCE = 2 * MINUTE
MAX_TO_ANNOUNCE_HANG_OR_KILL = 90 * SECOND
MAX_TO_ANNOUNCE_SILENCE = 10 * MINUTE
MAX_TO_RESOLVE = 10 * MINUTE
MIN_CANARIES_NAMED = 0.95
# A remote program's deaths are stored this long after they happen.
DEATHS_STORED_AFTER = 30 * SECOND
EVERY = 30 * SECOND
# At its peak, a healthy service makes a call this often.
PEAK_EVERY = 4 * SECOND
NEVER = timedelta.max

Received = list[tuple[datetime, Notification]]


class Inbox(Destination):
    def __init__(self) -> None:
        super().__init__("", "inbox")
        self.now = MONDAY
        self.received: Received = []

    def send(self, message: Notification) -> None:
        self.received.append((self.now, message))


def watch(
    records: Iterable[CallRecord],
    first: datetime,
    last: datetime,
    every: timedelta = EVERY,
    min_severity: Severity = "high",
    running: Iterable[bytes] = (),
) -> Received:
    """Return the messages that checks from `first` to `last` give.

    None sees a call that starts later. Nor does it see one of the last hour that is still running.
    """
    late, stored = [], []
    for record in records:
        (late if first - HOUR < record.started_at and every == EVERY else stored).append(record)
    late.sort(key=stored_at, reverse=True)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        # A live program holds a lock on the journal of its running calls.
        segment = write_segment(Path(folder), *running)
        assert journal_format.try_lock(
            stack.enter_context(segment.open("ab")).fileno(), shared=False
        )
        store, inbox = open_store(Path(folder)), Inbox()
        watcher = Watcher(store, [inbox], filters=Scope(), min_severity=min_severity, log=print)
        # The checks share this session, which saves opening the database for each.
        with store.session() as session:
            for check in range((last - first) // every + 1):
                inbox.now = first + check * every
                while late and stored_at(late[-1]) <= inbox.now:
                    stored.append(late.pop())
                session.add(stored)
                stored.clear()
                assert watcher.run_once(inbox.now).unreadable is None
        return inbox.received


def stored_at(record: CallRecord) -> datetime:
    seconds = record.duration_seconds
    return record.started_at + (DEATHS_STORED_AFTER if seconds is None else seconds * SECOND)


def told_after(start: datetime, received: Received, event: str, service: str) -> timedelta:
    times = (
        at
        for at, message in received
        if message.event == event and any(own.service == service for own in message.findings)
    )
    return next((at - start for at in times), NEVER)


def seconds(time: timedelta) -> str:
    return "never" if time == NEVER else f"after {time.total_seconds():.0f} s"


def outage(seed: int) -> tuple[bool, str]:
    chance = random.Random(seed)
    usual, during = chance.choice((0, 0.01, 0.03)), chance.choice((1, 1, 0.9))
    down = MONDAY + chance.choice((1, 6, 24)) * HOUR + chance.random() * MINUTE
    up = down + chance.uniform(3, 15) * MINUTE
    last = up + MAX_TO_RESOLVE + MINUTE

    def fields_at(at: datetime) -> dict[str, object]:
        return DOWN if chance.random() < (during if down <= at < up else usual) else {}

    records = steady(chance, MONDAY, last, SECOND, fields_at, service="staged")
    records += healthy(chance, MONDAY, last, 2 * PEAK_EVERY)
    received = watch(records, down.replace(second=0, microsecond=0) - MINUTE, last)
    announced = told_after(down, received, "opened", "staged")
    resolved = told_after(up, received, "resolved", "staged")
    return (
        timedelta(0) <= announced <= MAX_TO_ANNOUNCE
        and timedelta(0) <= resolved <= MAX_TO_RESOLVE
        and len(received) == 2,
        f"outage {seed}: announced {seconds(announced)}, resolved {seconds(resolved)}, "
        f"{len(received)} messages",
    )


def incident(stage: Callable[..., list[CallRecord]], seed: int) -> tuple[bool, str]:
    chance, noon = random.Random(seed), MONDAY + 12 * HOUR
    start = noon + chance.random() * EVERY
    records = [*stage(chance, start), *healthy(chance, MONDAY, noon + HOUR, 2 * PEAK_EVERY)]
    received = watch(records, noon - MINUTE, noon + 4 * MINUTE)
    announced = told_after(start, received, "opened", "staged")
    limit = MAX_TO_ANNOUNCE_HANG_OR_KILL if stage is incidents.killed_workers else MAX_TO_ANNOUNCE
    return (
        timedelta(0) <= announced <= limit,
        f"{stage.__name__} {seed}: announced {seconds(announced)}, {len(received)} messages",
    )


def hang(seed: int) -> tuple[bool, str]:
    """One service's call hangs, while another's waits for an approval and has said so."""
    chance, noon = random.Random(seed), MONDAY + 12 * HOUR
    start = noon + chance.random() * EVERY
    hung, waiting = (incidents.call(chance, start, service=name) for name in ("staged", "asks"))
    said = journal_format.EventLine(
        waiting.id, CallEvent("progress", start, "Waiting for approval")
    )
    lines = [start_line(hung), start_line(waiting), journal_format.encode_line(said)]
    records = steady(chance, noon - HOUR, start, 10 * SECOND, service="staged")
    records += steady(chance, noon - HOUR, start, 10 * SECOND, service="asks")
    received = watch(records, noon, noon + 5 * MINUTE, running=lines)
    announced = told_after(start, received, "opened", "staged")
    for_waiting = told_after(start, received, "opened", "asks")
    return (
        timedelta(0) <= announced <= MAX_TO_ANNOUNCE_HANG_OR_KILL and for_waiting == NEVER,
        f"hang {seed}: announced {seconds(announced)}, and a wait {seconds(for_waiting)}",
    )


def silence(seed: int) -> tuple[bool, str]:
    """A service for offices stops in the middle of a day of its second week."""
    chance = random.Random(seed)
    stop = MONDAY + chance.randrange(7, 12) * DAY + chance.uniform(11, 15) * HOUR
    records = healthy(chance, MONDAY, stop, PEAK_EVERY / 2, incidents.office_hours)
    received = watch(records, stop - MINUTE, stop + 15 * MINUTE, MINUTE)
    announced = told_after(stop, received, "opened", "shop")
    return (
        timedelta(0) <= announced <= MAX_TO_ANNOUNCE_SILENCE,
        f"silence {seed}: announced {seconds(announced)}",
    )


def drift(seed: int) -> tuple[bool, str]:
    """Over 14 days latency grows 20 times, and errors from 0.2% to 4.5%."""
    chance, now = random.Random(seed), MONDAY + 14 * DAY

    def fields_at(at: datetime) -> dict[str, object]:
        share = (at - MONDAY) / (now - MONDAY)
        took = {"duration_seconds": chance.lognormvariate(-2, 0.8) * (1 + 19 * share)}
        return DOWN if chance.random() < 0.002 + 0.043 * share else took

    received = watch(steady(chance, MONDAY, now, MINUTE, fields_at), now, now, MINUTE, "medium")
    keys = sorted(finding.key for _, message in received for finding in message.findings)
    return keys == ["shop/pay/drift/errors", "shop/pay/drift/latency"], f"drift {seed}: {keys}"


def canary_is_named(seed: int) -> bool:
    """For an hour, a release gets a tenth of 10 calls a minute, and fails 40% of them."""
    chance = random.Random(seed)
    usual, now = chance.choice((0, 0.01, 0.03)), MONDAY + 6 * HOUR

    def fields_at(at: datetime) -> dict[str, object]:
        is_canary = now - at < HOUR and chance.random() < 0.1
        release, rate = ("canary", 0.4) if is_canary else ("stable", usual)
        placed = {"release": release, "host": chance.choice("abc")}
        return placed | (DOWN if chance.random() < rate else {})

    records = steady(chance, MONDAY, now, 6 * SECOND, fields_at)
    records += healthy(chance, MONDAY, now, PEAK_EVERY)
    return any(
        finding.tool == "pay" and "canary" in map(finding.evidence.get, ("value", "release"))
        for _, message in watch(records, now, now, MINUTE)
        for finding in message.findings
    )


def healthy_week(every: timedelta, seed: int) -> tuple[bool, str]:
    """Half of the services rest at night and at the weekend, and half are in their first week."""
    load = (incidents.around_the_clock, incidents.office_hours)[seed % 2]
    first = MONDAY + seed // 2 % 2 * 7 * DAY
    records = list(healthy(random.Random(seed), MONDAY, first + 7 * DAY, PEAK_EVERY, load))
    received = watch(records, first, first + 7 * DAY - MINUTE, every)
    calls = sum(record.started_at >= first for record in records)
    lines = [f"healthy week {seed}: {calls:,} calls, {len(received)} messages"]
    lines += [f"  after {at - first}: {message.text!r}" for at, message in received]
    return not received, "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--outages", type=int, default=10)
    parser.add_argument("--incidents", type=int, default=3, help="of each kind")
    parser.add_argument("--canaries", type=int, default=100)
    parser.add_argument("--weeks", type=int, default=20)
    parser.add_argument("--minutes", type=int, default=19, help="between a healthy week's checks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    os.environ["TOOLTRACE_CONFIG"] = "off"
    staged = [*(partial(incident, stage) for stage in incidents.INCIDENTS), hang, silence, drift]
    cases = [(outage, options.outages), *((case, options.incidents) for case in staged)]
    cases.append((partial(healthy_week, options.minutes * MINUTE), options.weeks))
    with ProcessPoolExecutor(options.processes) as pool:

        def run(case: Callable[[int], Any], times: int) -> Iterator[Any]:
            return pool.map(case, range(options.seed, options.seed + times))

        named = sum(run(canary_is_named, options.canaries))
        passed = named >= MIN_CANARIES_NAMED * options.canaries
        print(f"canaries named: {named} of {options.canaries}", flush=True)
        for case, times in cases:
            for is_met, line in run(case, times):
                passed &= is_met
                print(line if is_met else f"MISSED {line}", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
