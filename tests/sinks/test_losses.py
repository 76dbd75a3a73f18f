"""The calls that are stored and the calls that are counted as lost add up to those made."""

import os
import random
import sys
import time
from contextlib import ExitStack

import pytest

import tooltrace
from support.processes import run_python, running, wait_for
from support.stores import make_record, start_line, write_segment
from tooltrace._model import loaded_offsets, loss_counts
from tooltrace._sinks import journal
from tooltrace._store import open_store
from tooltrace._store.local import loader

work = tooltrace.traced(lambda key: key, name="job")


def stored_and_lost(store):
    with open_store(store).session() as session:
        return session.query("SELECT count(*) FROM calls")[0][0], session.dropped().lost_calls


@pytest.fixture
def small_cap(monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 10_000)
    monkeypatch.setattr(journal, "CAP_BYTES", 60_000)


def test_at_the_cap_whenever_the_store_is_read(outputs, store, small_cap):
    chance, made = random.Random(1), 0
    for _ in range(8):
        for key in range(count := chance.choice([3, 7, 150, 400])):
            work(key)
        made += count
        kept, lost = stored_and_lost(store)
        assert kept + lost == made
        assert lost == outputs.total("tooltrace_dropped_records_total", sink="journal")
    assert lost > 300


def test_a_death_that_the_cap_deletes_is_counted(store, small_cap):
    write_segment(store, start_line(make_record()))
    for key in range(200):
        work(key)
    assert sum(stored_and_lost(store)) == 201


def test_the_cap_gives_way_to_a_load_but_not_for_ever(store, small_cap):
    def size():
        return sum(path.stat().st_size for path in store.glob("journal/*"))

    work(0)
    with loaded_offsets.open_and_lock(store):
        while size() < 80_000:
            work(0)
        for key in range(300):
            work(key)
        assert size() < 120_000


def test_with_several_writers_and_a_reader_at_once(store, monkeypatch):
    monkeypatch.setattr(loader, "SEGMENT_BYTES", 20_000)
    # Both sides wait for the lock. Past twice the cap, deleting without it may count a call twice.
    monkeypatch.setattr(loader, "_CAP_WAIT_SECONDS", 60)
    source = """if True:
        import functools, time, tooltrace
        from tooltrace._model import loaded_offsets
        from tooltrace._sinks import journal
        patient = functools.partial(loaded_offsets.open_and_lock, wait_seconds=60)
        loaded_offsets.open_and_lock = patient
        journal.SEGMENT_BYTES, journal.CAP_BYTES = 20_000, 100_000
        work = tooltrace.traced(lambda: time.sleep(0.0005), name="work")
        for _ in range(700):
            work()
    """
    with ExitStack() as stack:
        writers = [stack.enter_context(running(sys.executable, "-c", source)) for _ in range(3)]
        wait_for(lambda: list(store.glob("journal/*")))
        while any(writer.poll() is None for writer in writers):
            tooltrace.read().calls(limit=1)
            time.sleep(0.05)
    assert sum(stored_and_lost(store)) == 2100


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_losses_just_before_exit_reach_a_store_that_has_recovered(store):
    run_python(
        """
        import resource, tooltrace
        work = tooltrace.traced(lambda: 1, name="work")
        work()
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        work(), work(), work()
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        """
    )
    assert stored_and_lost(store) == (1, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_every_loss_is_counted_though_the_disk_is_full_until_the_program_is_killed(store):
    run_python(
        """
        import os, resource, tooltrace
        work = tooltrace.traced(lambda key: key, name="work")
        work(0)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        for key in range(300):
            work(key)
        os._exit(0)
        """
    )
    assert stored_and_lost(store) == stored_and_lost(store) == (1, 300)
    assert len(list(store.glob("journal/*.lost"))) == 1


def test_saved_counts_expire_by_their_last_change(store):
    for source, total in (("a" * 16, 3), ("b" * 16, 4)):
        loss_counts.save(store, "lost", loss_counts.LossCount(source, total), 0)
    os.utime(next(store.glob("journal/a*")), (1000, 1000))
    loss_counts.expire(store, 2000)
    assert stored_and_lost(store) == (0, 4)


@pytest.mark.parametrize(("cost", "kept"), [(1e19, 1e19), (1e308, None)])
def test_no_cost_loses_its_call(store, cost, kept):
    costly = tooltrace.traced(lambda: 1, name="costly", cost=cost)
    costly(), costly()
    assert [call.cost for call in tooltrace.read().calls()] == [kept, kept]
    assert tooltrace.read().health()[0].calls == 2


FROZEN = """
    import sys, time, freezegun
    frozen = freezegun.freeze_time(sys.argv[1])
    if sys.argv[2] == "imported while frozen":
        frozen.start()
    import tooltrace
    if sys.argv[2] != "imported while frozen":
        tooltrace.traced(frozen.start, name="freeze")()

    @tooltrace.traced
    def work():
        tooltrace.current_call().progress("half way")
        tooltrace.current_call().retry(OSError("again"))
        time.sleep(0.002)

    for _ in range(10):
        work()
    assert len(tooltrace.read().calls(since="all", tool="work")) == 10
    assert tooltrace.read().health(tool="work")[0].calls == 10
    tooltrace.traced(frozen.stop, name="thaw")()
"""


@pytest.mark.parametrize(
    ("day", "order"), [("2012-01-14", "imported while frozen"), ("2099-01-14", "imported first")]
)
def test_frozen_time_loses_no_call_and_expires_none(store, day, order):
    if order == "imported first":
        work(0)
        tooltrace.read().calls()
    assert run_python(FROZEN, day, order).stderr == ""
    calls = tooltrace.read().calls(since="all")
    frozen = [call for call in calls if str(call.started_at).startswith(day)]
    assert (len(frozen), len(calls)) == (11, 13 if order == "imported first" else 11)
    assert all(0.002 <= call.duration_seconds < 60 for call in frozen if call.tool == "work")
    assert all(0 < call.duration_seconds < 60 for call in calls)
