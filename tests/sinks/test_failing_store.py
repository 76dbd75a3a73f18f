"""A store that fails costs records, which are counted, and never a call."""

import json
import shutil
import stat
import sys
import time

import pytest
from prometheus_client import CollectorRegistry

import tooltrace
from support.processes import run_python, wait_for
from tooltrace import traced
from tooltrace._sinks import journal
from tooltrace._store import open_store

work = traced(lambda key: key, name="work")
REOPEN = journal._REOPEN_AFTER_SECONDS + 0.05


def stored_keys():
    return [json.loads(call.arguments)["key"] for call in tooltrace.read().calls(limit=0)]


def lost(store):
    with open_store(store).session() as session:
        return session.dropped().lost_calls


def dropped(outputs):
    return outputs.total("tooltrace_dropped_records_total", sink="journal")


def test_an_unwritable_store_is_one_warning_and_recording_resumes(outputs, store, warnings_logged):
    store.write_text("a file is in the way")
    assert [work(key) for key in range(3)] == [0, 1, 2]
    assert (dropped(outputs), len(warnings_logged)) == (3, 1)
    assert outputs.total("tooltrace_calls_total") == len(outputs.spans()) == 3
    store.unlink()
    time.sleep(REOPEN)
    work(3)
    assert stored_keys() == [3]
    wait_for(lambda: lost(store) == 3)


def test_the_count_of_lost_calls_is_saved_with_no_further_call(store):
    store.write_text("a file is in the way")
    work(0), work(1)
    store.unlink()
    wait_for(lambda: store.exists() and lost(store) == 2)


def test_a_deleted_store_is_made_again(outputs, store, warnings_logged):
    work(0)
    hash_before = outputs.one().arguments_hash
    shutil.rmtree(store)
    time.sleep(0.02)
    work(0)
    assert [call.arguments_hash for call in tooltrace.read().calls()] == [hash_before]
    assert (dropped(outputs), len(warnings_logged)) == (1, 1)
    # That warning does not take the place of the one about calls that cannot be stored.
    shutil.rmtree(store)
    store.write_text("a file is in the way")
    time.sleep(0.02)
    work(0)
    assert "not being stored" in warnings_logged[1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_a_full_disk_invents_no_death_and_tears_no_neighbour():
    done = run_python(
        f"""
        import resource, time, tooltrace
        from prometheus_client import REGISTRY

        def limit(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        tooltrace.configure(service="app")
        work = tooltrace.traced(lambda key: key == "fills the disk" and limit(10))
        limit(2000)
        for key in range(20):
            work(key)
        work("fills the disk"), work("lost")
        limit(resource.RLIM_INFINITY)
        time.sleep({REOPEN})
        work("resumed")
        labels = dict(service="app", sink="journal")
        print(REGISTRY.get_sample_value("tooltrace_dropped_records_total", labels))
        """
    )
    assert stored_keys() == [*range(20), "resumed"]
    assert (done.stdout, done.stderr.count("\n")) == ("2.0\n", 1)


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_reused_descriptor_is_never_written_to_and_no_call_is_lost(store, tmp_path, mode):
    done = run_python(
        """
        import os, sys, tooltrace
        from tooltrace._sinks import journal
        journal._CHECK_EVERY_SECONDS = 3600
        work = tooltrace.traced(lambda key: key)
        work(0), work(1)
        os.closerange(3, 100)
        files = [open(sys.argv[1], sys.argv[2]) for _ in range(10)]
        work(2)
        assert all(os.fstat(file.fileno()).st_size == 0 for file in files)
        """,
        tmp_path / "the host's file",
        mode,
    )
    assert (stored_keys(), done.stderr) == ([0, 1, 2], "")
    with open_store(store).session() as session:
        assert session.dropped().lost_calls == 0


def test_an_unread_journal_levels_off_and_counts_what_it_drops(outputs, store, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 10_000)
    monkeypatch.setattr(journal, "CAP_BYTES", 60_000)
    for key in range(1000):
        work(key)
    assert 30_000 < sum(path.stat().st_size for path in store.glob("journal/*")) < 62_000
    assert stored_keys() == list(range(int(dropped(outputs)), 1000))


def test_a_store_of_a_newer_format_is_left_untouched(outputs, store, warnings_logged):
    store.mkdir()
    (store / "store.json").write_text('{"format": 2}')
    assert work(1) == 1
    assert [path.name for path in store.iterdir()] == ["store.json"]
    assert "upgrade" in warnings_logged[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_only_the_owner_can_read_the_store(store):
    work(1)
    for path in [store, *store.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_off_stores_nothing(store):
    registry = CollectorRegistry()
    tooltrace.configure(store="off", service="app", metrics_registry=registry)
    work(1)
    labels = {"service": "app", "tool": "work", "outcome": "ok"}
    assert registry.get_sample_value("tooltrace_calls_total", labels) == 1
    assert not store.exists()
