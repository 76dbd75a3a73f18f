"""Readers share a store, and may be killed at any moment."""

import random
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import run_python, running
from support.stores import fill_store, make_record, start_line, write_segment
from tooltrace._errors import InputError
from tooltrace._model.journal_format import encode_end, list_segments
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import database, migrations

READER = """
    import os, sys
    from pathlib import Path
    from tooltrace._store.local import batch
    from tooltrace._store.local import loader
    from tooltrace._store import open_store
    from tooltrace._store.local import schema
    store = open_store(Path(os.environ["TOOLTRACE_STORE"]))
    batch.MAX_CALLS = 50
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def counts(store):
    with open_store(store).session() as session:
        return session.query("SELECT count(*), count(DISTINCT id), count(error_type) FROM calls")[0]


def write_calls(store, segments, calls):
    """Each segment also ends in a call that died."""
    for _ in range(segments):
        records = [make_record() for _ in range(calls)]
        lines = [start_line(record) + encode_end(record) for record in records]
        write_segment(store, *lines, start_line(make_record()))


@posix_only
def test_a_reader_killed_at_each_step_loses_and_doubles_nothing(store):
    write_calls(store, segments=3, calls=60)
    steps = ["Path.replace", "batch.InsertBatch.extend", "schema.replace_rows", "loader._commit"]
    for step in [
        *steps,
        "loader._Loader._close_abandoned_calls",
        "loader._Loader._delete_segments",
    ]:
        kill_after_step = f"""
    step = {step}
    {step} = lambda *arguments: (step(*arguments), os.kill(os.getpid(), 9))
    with store.session(): pass
    """
        run_python(READER + kill_after_step, expect=-signal.SIGKILL)
    assert counts(store) == (183, 183, 3)
    assert list_segments(store) == []
    assert {path.name for path in (store / "database").glob("*.*")} == {
        "calls.v1.duckdb",
        f"version.v{migrations.VERSION}.duckdb",
    }


def test_two_readers_killed_at_random_lose_and_double_nothing(store):
    loop = """
    print(flush=True)
    while True:
        with store.session(): pass
    """
    command = (sys.executable, "-c", textwrap.dedent(READER + loop))
    chance = random.Random(1)
    for _ in range(2):
        with (
            running(*command, stdout=subprocess.PIPE) as one,
            running(*command, stdout=subprocess.PIPE) as two,
        ):
            assert one.stdout.readline()
            assert two.stdout.readline()
            # Renamed into place, since these writers hold no lock while they write.
            write_calls(store.with_name("staged"), segments=5, calls=99)
            (store / "journal").mkdir(parents=True, exist_ok=True)
            for segment in list_segments(store.with_name("staged")):
                segment.rename(store / "journal" / segment.name)
            for reader in (one, two):
                time.sleep(chance.uniform(0.02, 0.2))
                assert reader.poll() is None
                reader.kill()
    assert counts(store) == (1000, 1000, 10)


def test_threads_share_a_store(store):
    shared = open_store(store)
    records = [make_record() for _ in range(6)]

    def add_and_count(record):
        with shared.session() as session:
            return session.add([record]), session.query("SELECT count(*) FROM calls")[0][0]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(add_and_count, records + records))
    assert sorted(count for added, count in results if added) == list(range(1, 7))


def test_a_session_may_be_opened_inside_another(store):
    shared = fill_store(store, [make_record(), make_record()])
    with shared.session() as outer:
        for _ in outer.records():
            assert counts(store) == (2, 2, 0)


def test_records_left_half_read_do_not_keep_the_store_from_other_processes(store):
    with fill_store(store, [make_record() for _ in range(5000)]).session() as session:
        half_read = session.records()
        next(half_read)
    run_python(READER + "\n    with store.session(): pass")


def test_a_reader_that_never_lets_go_is_named(store, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.05)
    with fill_store(store, [make_record()]).session(), ThreadPoolExecutor() as pool:
        refusal = pool.submit(counts, store).exception()
    assert isinstance(refusal, InputError)
    assert "another reader" in str(refusal)


@posix_only
@pytest.mark.parametrize("limit", [1000, 20_000, 100_000])
def test_a_reader_with_a_full_disk_says_so_and_loses_nothing(store, limit):
    fill_store(store, [make_record()])
    counts(store)
    write_calls(store, segments=2, calls=999)
    full = f"""
    import resource
    from tooltrace._errors import InputError
    resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
    try:
        with store.session(): pass
    except InputError as error:
        print(error)
    """
    [message] = run_python(READER + full).stdout.splitlines()
    assert message.startswith(f"cannot use the store {store}: ")
    assert counts(store) == (2001, 2001, 2)


@posix_only
def test_a_real_process_that_dies_in_a_call_is_known_with_its_arguments(store):
    program = """
        import os, tooltrace
        @tooltrace.traced
        def resize(image):
            tooltrace.current_call().retry(OSError("busy"))
            tooltrace.current_call().progress("decoding")
            print(flush=True)
            input()
        resize("huge.png")
    """
    command = (sys.executable, "-c", textwrap.dedent(program))
    with running(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with open_store(store).session() as session:
            assert [call.progress.message for call in session.running()] == ["decoding"]
            assert list(session.records()) == []
        process.kill()
    with open_store(store).session() as session:
        [died] = session.records()
        assert (session.running(), session.dropped()) == ([], DroppedCounts())
    assert (died.error_type, died.attempts) == ("process_died", 2)
    assert died.arguments == '{"image":"huge.png"}'


def test_reading_needs_no_data_frame_library(store):
    fill_store(store, [make_record()])
    run_python(
        """
    import sys
    sys.modules.update(dict.fromkeys(["pandas", "numpy", "pyarrow", "pytz"]))"""
        + READER
        + """
    with store.session() as session:
        [record] = session.records()
        assert list(session.records("started_at = $at", {"at": record.started_at})) == [record]
        assert session.add([record]) == 0
    """
    )
