"""What a real webhook gets, on a controlled clock. Each check is by a newly started watcher."""

import json
import random
import shutil
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from support.stores import fill_store, make_record
from tooltrace._analysis.scope import Scope
from tooltrace._services.serve.receiver import ShipmentReceiver
from tooltrace._services.watch.destinations import parse_destinations
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import open_store
from tooltrace._store.local import senders

START = datetime.now(UTC).replace(microsecond=0) - timedelta(days=3)
ERROR = "payment gateway is down for Zebulon"


def minute(number):
    return START + timedelta(minutes=number)


def traffic(*stretches, tool="pay", every=5, seed=0, **fields):
    """Calls `every` so many seconds. A stretch is its first and last minute, and a failure rate."""
    chance = random.Random(seed)
    return [
        make_record(
            tool=tool,
            started_at=minute(second / 60),
            **fields | ({"outcome": "error", "error_message": ERROR} if fails else {}),
        )
        for first, last, rate in stretches
        for second in range(first * 60, last * 60, every)
        for fails in [chance.random() < rate]
    ]


@pytest.fixture
def check(store, hook):
    def check_at(*minutes, urls=None, is_readable=True, **options):
        options = {"filters": Scope(), "log": lambda _: None} | options
        opened = open_store(store)
        # Sharing a session saves opening the database for each check.
        with opened.session() if is_readable else nullcontext():
            for number in minutes:
                destinations = parse_destinations(urls or [hook.url])
                done = Watcher(opened, destinations, **options).run_once(minute(number))
        return done

    return check_at


def test_one_message_when_it_opens_one_when_it_ends_and_one_when_it_is_back(store, hook, check):
    fill_store(store, traffic((45, 60, 0), (60, 64, 1), (64, 70, 0), (70, 73, 1), every=1))
    check(59, 60)
    assert hook.events == []
    check(60.5, 61, 63, board_url="https://board.example/tt")
    [opened] = hook.bodies
    assert (opened["event"], opened["finding"]["tool"]) == ("opened", "pay")
    for part in ("pay (shop)", ERROR, "Fix: The service", "board.example/tt/tool?tool=pay&in=shop"):
        assert part in opened["text"]
    check(64, 65, 66, 69)
    assert hook.events == ["opened", "resolved"]
    assert hook.bodies[1]["finding"]["key"] == opened["finding"]["key"]
    assert hook.bodies[1]["finding"]["ongoing"] is False
    check(70.5, 72)
    assert hook.events == ["opened", "resolved", "opened"]
    assert "again" in hook.bodies[2]["text"]


def test_an_outage_that_came_and_went_between_two_runs_is_told(store, hook, check):
    fill_store(store, traffic((0, 203, 0), (203, 206, 1), (206, 600, 0), every=10))
    check(60, 600, 601)
    assert hook.events == ["opened", "resolved"]
    assert ERROR in hook.bodies[0]["text"]


def test_a_first_run_does_not_tell_of_what_is_over(store, hook, check):
    fill_store(store, traffic((0, 20, 0), (20, 40, 1), (40, 60, 0)))
    check(60)
    assert hook.events == []


def test_a_failed_delivery_is_tried_again_and_only_there(store, hook, make_hook, check):
    fill_store(store, traffic((0, 30, 0), (30, 33, 1), (33, 40, 0)))
    flaky = make_hook()
    urls, flaky.status = [flaky.url, hook.url], 503
    assert check(32, urls=urls).undelivered == 1
    check(36, urls=urls)
    flaky.status = 200
    assert check(37, 38, urls=urls).undelivered == 0
    assert flaky.events == hook.events == ["opened", "resolved"]
    assert ERROR in flaky.bodies[0]["text"]


def test_a_message_refused_with_the_status_200_is_tried_again(store, hook, check):
    fill_store(store, traffic((0, 5, 1)))
    log, hook.reply = [], b'{"errcode": 40008}'
    assert check(4, log=log.append).undelivered == 1
    hook.reply = b'{"errcode": 0}'
    check(4.5, 5, log=log.append)
    assert hook.events == ["opened", "opened"]
    assert [line.split()[0] for line in log] == ["Could", "Told"]


@pytest.mark.parametrize(
    ("slowest", "minutes", "most"),
    [(5, [41, 42, 44], 1), (62, [41, 41.5, 42, 43, 44, 45, 46, 47, 49, 55], 4)],
)
def test_ten_tools_that_fail_together_are_few_messages(slowest, minutes, most, store, hook, check):
    for n in range(10):
        every = 5 + (slowest - 5) * n // 9
        fill_store(store, traffic((0, 40, 0), (40, 56, 1), tool=f"t{n}", every=every))
    check(*minutes)
    assert len(hook.events) <= most
    told = [finding["tool"] for body in hook.bodies for finding in body["findings"]]
    assert sorted(told) == sorted(f"t{n}" for n in range(10))
    assert all(finding["tool"] in hook.bodies[0]["text"] for finding in hook.bodies[0]["findings"])


def test_a_tool_that_hovers_at_its_objective_does_not_flap(store, hook, check):
    hovering = [(n, n + 20, 0.13 if n % 40 == 0 else 0.05) for n in range(0, 200, 20)]
    fill_store(store, traffic(*hovering))
    check(*range(10, 200, 10))
    assert hook.events == ["opened"]


def test_a_backend_that_keeps_falling_over_is_soon_one_problem(store, hook, check):
    bouncing = [(n, n + 2, n % 4 == 0) for n in range(32, 52, 2)]
    fill_store(store, traffic((0, 32, 0), *bouncing, every=2))
    check(*range(33, 52, 2))
    assert hook.events == ["opened", "resolved", "opened"]


def test_a_tool_that_went_quiet_has_not_recovered(store, hook, check):
    later = 26 * 60
    fill_store(store, traffic((0, 30, 0), (30, 33, 1)))
    fill_store(store, traffic((later, later + 2, 1), (later + 2, later + 30, 0), every=60))
    check(33, 45, later - 1, later + 2)
    assert hook.events == ["opened"]
    check(later + 30)
    assert hook.events == ["opened", "resolved"]


def test_killed_workers_are_told_though_newer_calls_succeed(store, hook, check):
    died = {"outcome": "error", "error_type": "process_died", "duration_seconds": None}
    fill_store(store, traffic((0, 40, 0)))
    fill_store(store, [make_record(tool="pay", started_at=minute(30), **died) for _ in range(9)])
    check(31.5, 33)
    assert hook.events == ["opened"]
    check(36, 38)
    assert hook.events == ["opened", "resolved"]


def test_a_silence_is_told_and_ends_when_calls_are_back(store, hook, check):
    week = 7 * 24 * 60
    fill_store(store, traffic((-week - 120, -week + 120, 0), (-60, 0, 0), (20, 30, 0), every=30))
    fill_store(
        store, traffic(*((-n * 1440 - 120, -n * 1440 + 120, 0) for n in range(1, 7)), every=60)
    )
    # A server that has just started may not have got the calls that its programs kept.
    ShipmentReceiver(store, set(), lambda: None)
    check(5.5)
    assert hook.events == []
    senders.save_server_start(store, datetime.now(UTC) - timedelta(minutes=3))
    check(6, board_url="https://board.example")
    assert hook.bodies[0]["text"].startswith("HIGH: silence in shop\n")
    check(7.5, 25)
    assert hook.events == ["opened", "resolved"]


def test_a_muted_finding_is_not_told_and_muting_is_no_recovery(store, hook, check, config_file):
    fill_store(store, traffic((0, 9, 1), (9, 20, 0)) + traffic((0, 20, 1), tool="tests"))
    config_file('[[mute]]\ntool = "tests"\nreason = "Expected"')
    check(5)
    assert [finding["tool"] for finding in hook.bodies[0]["findings"]] == ["pay"]
    config_file('[[mute]]\ntool = "*"\nreason = "Maintenance"')
    check(6, 20)
    assert hook.events == ["opened"]


def test_severity_and_filters_choose_what_is_told(store, hook, check):
    fill_store(store, traffic((0, 5, 0), output_chars=50_000) + traffic((0, 5, 1), service="b"))
    check(5, filters=Scope(service="shop"))
    assert hook.events == []
    check(5, filters=Scope(service="shop"), min_severity="low")
    assert [finding["kind"] for finding in hook.bodies[0]["findings"]] == ["large_output"]


def test_it_says_once_that_it_cannot_read_the_store_and_when_it_can(store, hook, check):
    fill_store(store, traffic((0, 5, 0)))
    check(5)
    database = store / "database" / "calls.v1.duckdb"
    sound = database.read_bytes()
    database.write_bytes(b"not a database" * 1000)
    assert check(6, 7, is_readable=False).unreadable
    assert "cannot read the store" in hook.bodies[0]["text"]
    database.write_bytes(sound)
    check(8, 9)
    shutil.rmtree(store)
    check(10, is_readable=False, tolerated_failures=1)
    assert hook.events == ["opened", "resolved"]
    check(11, is_readable=False)
    assert "there is no store" in hook.bodies[2]["text"]


def test_what_is_kept_on_disk_holds_no_recorded_text_and_no_address(store, state_home, hook, check):
    invented = traffic((0, 5, 0), tool="Zebulon_tool", service="Zebulon", outcome="unknown_tool")
    fill_store(store, traffic((0, 5, 1), tool="Zebulon", service="Zebulon") + invented)
    hook.status = 500
    check(5, min_severity="low")
    [notes] = [*(store / "watch").glob("*.json"), *state_home.rglob("*.json")]
    kept = notes.name + notes.read_text()
    assert len(json.loads(notes.read_text())["problems"]) == 2
    assert not any(word in kept for word in ("Zebulon", "gateway", "s3cret", invented[-1].id))


@pytest.mark.parametrize("table", ["", "[tools.pay]\n"])
def test_with_content_off_none_is_sent_even_if_it_is_stored(table, store, hook, check, config_file):
    fill_store(store, traffic((0, 5, 1), (5, 9, 0)))
    config_file(f"{table}capture_content = false")
    check(5, 9)
    assert hook.events == ["opened", "resolved"]
    assert "Zebulon" not in str(hook.bodies)
    assert "failures 60" in hook.bodies[0]["text"]
