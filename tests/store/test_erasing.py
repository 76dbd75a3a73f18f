"""After `forget` and after expiry, a call's text is in no file of the store."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
from click.testing import CliRunner

import tooltrace
from support import released
from support.otlp import stored
from support.processes import run_python, running
from support.stores import fill_store, make_record, write_segment
from tooltrace._cli.forget import command
from tooltrace._errors import InputError
from tooltrace._intake.destination import local_store
from tooltrace._model.journal_format import encode_end
from tooltrace._services.serve.service import StoreService
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import clock_history, schema, senders

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
WRITER = """
    import sys, tooltrace

    @tooltrace.traced
    def find(note):
        tooltrace.current_call().progress(f"looking for {note}")
        if note.endswith("slowly"):
            print(flush=True)
            input()
            tooltrace.current_call().retry(OSError(f"no {note}"))
        return f"found {note}"

    for line in sys.stdin:
        conversation, note = line.split()
        with tooltrace.conversation(conversation):
            find(note)
        print(flush=True)
"""


def holding(store, text):
    return [p.name for p in store.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def call_with(text, **fields):
    """DuckDB compresses most columns, which would hide them from a search, but not this one."""
    return make_record(tool_call_id=text, arguments=json.dumps({"note": text}), **fields)


def forget(*options, answer=None):
    return CliRunner().invoke(command, options, input=answer, catch_exceptions=False)


def dropped(store):
    with open_store(store).session() as session:
        return session.dropped()


@contextmanager
def writer(**options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(sys.executable, "-c", textwrap.dedent(WRITER), **pipes, **options) as process:

        def tell(line):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline()

        yield tell


@pytest.fixture
def clock(monkeypatch):
    clock = type("Clock", (), {"now": schema.now()})
    monkeypatch.setattr(schema, "now", lambda: clock.now)
    return clock


def test_forgotten_calls_are_in_no_file_and_the_others_are_untouched(store):
    kept = []
    for number in range(3):
        kept.append(call_with(f"other-{number}", attributes={"customer": "c-7"}))
        fill_store(store, [kept[-1], call_with("Zebediah", attributes={"customer": "c-42"})])
        stored(store)
    kept.append(call_with("of no customer"))
    torn = encode_end(call_with("Zebediah"))[:-5] + b"\n"
    unloaded = call_with("Zebediah", attributes={"customer": "c-42"})
    write_segment(store, encode_end(kept[-1]), torn, encode_end(unloaded))
    assert len(holding(store, "Zebediah")) == 2

    said = forget("--where", "customer=c-42", "--yes").stdout
    assert "Erased 4 calls" in said
    assert "already exported" in said
    assert "not searched" not in said
    assert holding(store, "Zebediah") == holding(store, "c-42") == []
    assert (stored(store), dropped(store)) == (kept, DroppedCounts(bad_lines=1))
    assert holding(store, "other-1") == ["calls.v1.duckdb"]


def test_forget_warns_of_spools_where_programs_may_ship_even_with_no_match(store):
    fill_store(store, [make_record(conversation_id="t-7")])
    assert "shipped" not in forget("--conversation", "t-8", "--yes").output
    senders.save_server_start(store, datetime.now(UTC))
    for conversation in ("t-7", "t-8"):
        assert "shipped" in forget("--conversation", conversation, "--yes").output


@pytest.mark.parametrize("is_released", [False, True])
def test_a_writer_goes_on_and_its_running_call_is_erased_too(store, tmp_path, is_released):
    old = released.unpack(tmp_path / "release") if is_released else None
    with writer(**({"env": {"PYTHONPATH": str(old)}, "cwd": old} if old else {})) as tell:
        tell("ann@example.com first"), tell("bob@example.com Zebediah")
        stored(store)
        tell("ann@example.com second"), tell("bob@example.com Zebediah-slowly")
        assert holding(store, "Zebediah")
        assert "Erased 2 calls" in forget("--conversation", "bob@example.com", "--yes").output
        assert holding(store, "Zebediah") == []
        with open_store(store).session() as session:
            assert session.running() == []

        tell("go on"), tell("ann@example.com third")
        notes = [json.loads(call.arguments)["note"] for call in stored(store)]
        assert notes == ["first", "second", "third"]
        assert holding(store, "Zebediah") == []
    assert (len(stored(store)), dropped(store)) == (3, DroppedCounts())


def test_another_running_call_keeps_running_and_a_forgotten_one_never_dies(store):
    with writer() as ann, writer() as bob:
        ann("ann Ann-slowly"), bob("bob Zebediah-slowly")
        forget("--conversation", "bob", "--yes")
        with open_store(store).session() as session:
            assert [call.started.conversation_id for call in session.running()] == ["ann"]
    assert [(c.conversation_id, c.error_type) for c in stored(store)] == [("ann", "process_died")]


def test_a_masked_attribute_is_found_by_its_original_value(store):
    find = tooltrace.traced(lambda note: note, name="find")
    for address, note in (("bob@example.com", "Zebediah"), ("ann@example.com", "kept")):
        with tooltrace.conversation("chat", customer=address):
            find(note)
    forget("--where", "customer=bob@example.com", "--yes")
    assert [call.output_preview for call in stored(store)] == ["kept"]
    assert holding(store, "Zebediah") == []


def test_filters_cover_all_time_and_must_all_be_met(store):
    old = datetime(2020, 1, 1, tzinfo=UTC)
    calls = [
        make_record(tool=tool, service=service, **fields)
        for tool in ("a", "b")
        for service in ("shop", "desk")
        for fields in ({"started_at": old}, {})
    ]
    fill_store(store, calls)
    for options, left in (
        (("--tool", "a", "--service", "desk"), {0, 1, 4, 5, 6, 7}),
        (("--tool", "a", "--since", "1d"), {0, 4, 5, 6, 7}),
        (("--until", "2021-01-01"), {5, 7}),
    ):
        forget(*options, "--yes")
        assert {calls.index(call) for call in stored(store)} == left


def test_it_needs_a_filter_and_asks_first(store):
    calls = [make_record(), make_record()]
    fill_store(store, calls)
    for options in ((), ("--since", "all"), ("--conversation", ""), ("--tool", " ")):
        with pytest.raises(InputError):
            forget(*options, "--yes")
    with pytest.raises(InputError, match="add --yes"):
        forget("--tool", "search", answer="")
    declined = forget("--tool", "search", answer="\n")
    assert (declined.exit_code, "Erase 2 calls" in declined.output) == (1, True)
    assert "No calls match" in forget("--tool", "other").output
    assert stored(store) == calls
    assert "Erased 2 calls" in forget("--tool", "search", answer="y\n").output
    assert stored(store) == []


def test_where_there_is_no_store_nothing_is_made(store):
    assert "No calls match" in forget("--tool", "search", "--yes").output
    assert not store.exists()


def test_a_copy_inside_the_store_is_named_and_left(store):
    fill_store(store, [make_record()])
    (copy := store / "backup.duckdb").write_text("mine")
    assert f"not searched: {copy}" in forget("--tool", "search", "--yes").output
    assert copy.read_text() == "mine"


def test_serve_s_totals_lose_the_name_and_count_nothing_again(store):
    fill_store(store, [make_record(), make_record(service="Zebediah")])
    fill_store(store, [make_record(outcome="error", error_type="Zebediah", conversation_id="z")])
    service = StoreService(local_store(store))
    forget("--service", "Zebediah", "--yes"), forget("--conversation", "z", "--yes")
    assert holding(store, "Zebediah") == []
    fill_store(store, [make_record()])
    service.refresh()
    assert holding(store, "Zebediah") == []
    totals = json.loads((store / "totals.json").read_text())
    assert totals["services"]["shop"]["search"]["outcomes"] == {"ok": 2, "error": 1}


@posix_only
def test_a_kill_at_each_step_loses_nothing_else_and_running_it_again_finishes(store):
    killed = """
        import os, sys
        from pathlib import Path
        from tooltrace._cli.forget import command
        from tooltrace._store.local import blanking, database, schema
        step = {0}
        {0} = lambda *arguments: (step(*arguments), os.kill(os.getpid(), 9))
        command(["--conversation", "bob", "--yes"])
    """
    with writer() as tell:
        tell("ann first"), tell("bob Zebediah")
        fill_store(store, [call_with("Zebediah", conversation_id="bob"), call_with("kept")])
        others = [call for call in stored(store) if call.conversation_id != "bob"]
        for step in (
            "blanking.blank_lines",
            "database._create_draft",
            "schema.replace_rows",
            "Path.replace",
        ):
            run_python(killed.format(step), expect=-signal.SIGKILL)
            assert [call for call in stored(store) if call.conversation_id != "bob"] == others
            assert not list(store.glob("database/draft*"))
        assert (stored(store), dropped(store)) == (others, DroppedCounts())
        assert holding(store, "Zebediah") == []


def test_expired_calls_are_in_no_file(store, clock):
    with writer() as tell:
        tell("bob Zebediah")
        fill_store(store, [call_with("Zebediah")])
        stored(store)
        clock.now += timedelta(days=20)
        tell("ann kept")
        assert (len(stored(store)), len(holding(store, "Zebediah"))) == (3, 2)
        for _ in range(3):
            clock.now += timedelta(days=11)
            stored(store)
        tell("ann later")
        assert [call.conversation_id for call in stored(store)] == ["ann", "ann"]
        assert holding(store, "Zebediah") == []


def test_a_steady_store_is_copied_once_a_day_and_shows_all_that_it_holds(store, clock):
    began = clock.now
    for hour in range(3):
        clock.now = began + timedelta(hours=hour)
        fill_store(store, [call_with(f"hour-{hour}")])
        stored(store)
    clock.now = began + timedelta(days=30, hours=-1)
    stored(store)
    for hours, left in ((22, 3), (24.5, 2), (48, 2), (49, 0)):
        clock_history._first_reads.clear()
        clock.now = began + timedelta(days=30, hours=hours)
        assert len(stored(store)) == left
        assert sum(bool(holding(store, f"hour-{hour}")) for hour in range(3)) == left


def test_text_that_an_earlier_release_deleted_goes_too(store):
    fill_store(store, [call_with("Zebediah", conversation_id="bob"), call_with("kept")])
    stored(store)
    with duckdb.connect(str(store / "database/calls.v1.duckdb")) as database:
        database.execute("DELETE FROM calls WHERE conversation_id = 'bob'")
    assert holding(store, "Zebediah")
    forget("--conversation", "bob")
    assert (holding(store, "Zebediah"), len(stored(store))) == ([], 1)


def test_with_no_room_for_a_copy_calls_still_expire_and_forget_says_so(
    store, clock, monkeypatch, warnings_logged
):
    def full(*_):
        raise OSError(28, os.strerror(28))

    fill_store(store, [make_record()])
    stored(store)
    clock.now += timedelta(days=31)
    stored(store)
    clock.now += timedelta(days=31)
    fill_store(store, [kept := make_record()])
    monkeypatch.setattr("tooltrace._store.local.database._create_draft", full)
    assert stored(store) == [kept]
    assert "stays on disk" in warnings_logged[0]
    with pytest.raises(InputError, match="No space left"):
        forget("--tool", "search", "--yes")
    assert stored(store) == [kept]
