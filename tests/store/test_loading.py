"""The journal reaches the database exactly once, whatever happened to it on the way."""

import json
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.stores import fill_store, make_record, start_line, write_segment
from tooltrace._model import journal_format
from tooltrace._model.journal_format import EventLine, encode_end, encode_line
from tooltrace._model.record import CallEvent, CallRecord, Outcome
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import batch, loader


def read(folder):
    with open_store(folder).session() as session:
        return list(session.records(order="id")), session.dropped()


def running(folder):
    with open_store(folder).session() as session:
        return session.running()


@contextmanager
def live_segment(folder, *lines):
    with write_segment(folder, *lines).open("ab", buffering=0) as file:
        assert journal_format.try_lock(file.fileno(), shared=False)
        yield file


def event_line(record, kind, message):
    return encode_line(EventLine(record.id, CallEvent(kind, datetime.now(UTC), message)))


def end_with(**changes):
    return json.dumps(json.loads(encode_end(make_record())) | changes).encode()


BAD_LINES = {
    "torn": encode_end(make_record())[:60],
    "not JSON": b"hello",
    "not an object": b"[1, 2]",
    "zeros": bytes(4096),
    "not UTF-8": encode_end(make_record(tool="X")).replace(b"X", b"\xff\xfe").strip(),
    "lone surrogate": end_with(tool="\ud800"),
    "unknown kind": end_with(line="other"),
    "text for a number": end_with(duration_seconds="slow"),
    "null for text": end_with(tool=None),
    "unknown outcome": end_with(outcome="fine"),
    "nested attribute": end_with(attributes={"a": {"b": 1}}),
    "time without a zone": end_with(started_at="2026-01-01T00:00:00"),
    "time out of range": end_with(started_at="0001-01-01T00:00:00+23:00"),
    "negative duration": end_with(duration_seconds=-1),
    "huge integer": end_with(output_chars=10**30),
    "negative loss": b'{"line":"dropped","count":-5}',
    "deeply nested": b'{"line":"end","other":' + b"[" * 100_000,
    "huge": end_with(arguments="x" * 3 * loader.MAX_LINE_BYTES),
}


def test_every_kind_of_bad_line_is_skipped_and_reported_and_its_neighbours_kept(store):
    good = [make_record() for _ in range(len(BAD_LINES) + 1)]
    lines = [encode_end(good[0])]
    for bad, following in zip(BAD_LINES.values(), good[1:], strict=True):
        lines += [bad + b"\n", encode_end(following)]
    write_segment(store, *lines)
    assert read(store) == read(store) == (good, DroppedCounts(bad_lines=len(BAD_LINES)))


def test_blank_lines_crlf_new_fields_and_other_zones_are_no_damage(store):
    record = make_record(started_at=datetime.now(timezone(timedelta(hours=8))))
    write_segment(store, b"\n \r\n", encode_end(record).replace(b"}\n", b',"later":1}\r\n'))
    assert read(store) == ([record], DroppedCounts())


def test_a_line_being_written_waits_for_its_end(store):
    first, second = make_record(), make_record()
    with live_segment(store, encode_end(first), encode_end(second)[:40]) as segment:
        assert read(store) == ([first], DroppedCounts())
        segment.write(encode_end(second)[40:])
        assert read(store) == ([first, second], DroppedCounts())
        assert len(journal_format.list_segments(store)) == 1
    assert read(store) == ([first, second], DroppedCounts())
    assert journal_format.list_segments(store) == []


def test_a_call_runs_while_its_process_lives_and_then_has_died(store):
    call = make_record(arguments='{"path":"big.bin"}', conversation_id="chat")
    with live_segment(store, start_line(call), event_line(call, "failed_attempt", "reset")) as file:
        assert read(store) == ([], DroppedCounts())
        file.write(b"".join(event_line(call, "progress", f"{n}%") for n in range(100)))
        [seen] = running(store)
        assert (seen.started.id, seen.attempts, seen.progress.message) == (call.id, 2, "99%")
        file.write(encode_end(call)[:-20])

    [died], dropped = read(store)
    assert (died.outcome, died.error_type) == (Outcome.ERROR, "process_died")
    assert (died.arguments, died.conversation_id) == (call.arguments, "chat")
    assert (died.duration_seconds, died.attempts) == (None, 2)
    assert [event.message for event in died.events] == ["reset", *(f"{n}%" for n in range(81, 100))]
    assert (running(store), dropped) == ([], DroppedCounts(bad_lines=1))
    assert read(store)[0] == [died]


def test_a_call_that_ends_stops_running(store):
    call = make_record()
    with live_segment(store, start_line(call)):
        assert [seen.progress for seen in running(store)] == [None]
        write_segment(store, encode_end(call))
        assert running(store) == []
    assert read(store) == ([call], DroppedCounts())


@pytest.mark.parametrize("read_between", [False, True])
def test_a_start_loaded_after_its_end_is_neither_running_nor_dead(store, read_between):
    call = make_record()
    write_segment(store, encode_end(call))
    if read_between:
        read(store)
    with live_segment(store, start_line(call), event_line(call, "progress", "late")):
        assert running(store) == []
    assert read(store) == ([call], DroppedCounts())


def test_events_loaded_before_their_start_are_kept(store):
    call = make_record()
    write_segment(store, event_line(call, "failed_attempt", "reset"))
    write_segment(store, start_line(call), event_line(make_record(), "progress", "of no call"))
    [died], _ = read(store)
    assert (died.id, died.attempts) == (call.id, 2)


def test_calls_left_open_in_a_lossy_segment_are_lost_and_not_dead(store):
    marker = journal_format.lossy_marker(write_segment(store, start_line(make_record())))
    marker.touch()
    assert read(store) == ([], DroppedCounts(lost_calls=1))
    assert not marker.exists()
    # Its writer recovers, and reports that call along with two more.
    write_segment(store, encode_line(journal_format.DroppedLine(3)))
    assert read(store) == ([], DroppedCounts(lost_calls=3))


def test_a_damaged_end_is_no_death_and_hides_no_other_process_s(store):
    crashed, ended, ended_later = make_record(), make_record(), make_record()
    write_segment(store, start_line(crashed))
    write_segment(store, start_line(ended_later))
    write_segment(store, start_line(ended), b"garbage\n", encode_end(ended_later)[:-9] + b"\n")
    records, dropped = read(store)
    assert [record.id for record in records] == [crashed.id]
    assert dropped == DroppedCounts(lost_calls=2, bad_lines=2)


def test_a_death_after_a_bad_line_is_still_a_death(store):
    lost = [start_line(make_record()) + b"garbage\n" for _ in range(3)]
    crashed = make_record()
    write_segment(store, *lost, start_line(crashed))
    records, dropped = read(store)
    assert ([record.id for record in records], dropped) == ([crashed.id], DroppedCounts(3, 3))


def test_a_call_whose_segment_the_cap_deleted_did_not_die(store):
    with live_segment(store, start_line(make_record())):
        assert len(running(store)) == 1
    journal_format.list_segments(store)[0].unlink()
    assert (read(store)[0], running(store)) == ([], [])


def test_a_long_call_whose_end_the_cap_deleted_did_not_die(store, monkeypatch):
    monkeypatch.setattr(loader, "SEGMENT_BYTES", 1000)
    outlived, crashed = make_record(arguments="1" * 1000), make_record()
    write_segment(store, start_line(outlived))
    write_segment(store, start_line(crashed))
    write_segment(store, encode_line(journal_format.DroppedLine(500)))
    records, dropped = read(store)
    assert ([record.id for record in records], dropped) == ([crashed.id], DroppedCounts(500))


def test_a_segment_may_vanish_in_the_middle_of_a_load(store, monkeypatch):
    monkeypatch.setattr(loader, "_LONG_LOAD_BYTES", 0)
    monkeypatch.setattr(loader, "SEGMENT_BYTES", 1)
    first, long, last = make_record(), make_record(), make_record()
    write_segment(store, encode_end(first), start_line(long))
    doomed = write_segment(store, encode_end(long))
    write_segment(store, encode_end(last))
    with open_store(store).session(lambda *_: doomed.unlink(missing_ok=True)):
        pass
    assert read(store) == ([first, last], DroppedCounts(lost_calls=1))


def test_a_journal_restored_from_a_copy_counts_once(store):
    calls = [make_record() for _ in range(5)]
    fill_store(store, calls[:3] + calls[:1])
    assert read(store)[0] == calls[:3]
    fill_store(store, calls[2:4])
    assert read(store)[0] == calls[:4]
    fill_store(store, calls)
    assert read(store)[0] == calls


def test_only_a_long_load_reports_progress(store, monkeypatch):
    reports = []
    with fill_store(store, [make_record()]).session(lambda *report: reports.append(report)):
        assert reports == []
    monkeypatch.setattr(loader, "_LONG_LOAD_BYTES", 1000)
    monkeypatch.setattr(batch, "MAX_CALLS", 7)
    calls = [make_record() for _ in range(30)]
    total = write_segment(store, *map(encode_end, calls)).stat().st_size
    with open_store(store).session(lambda *report: reports.append(report)) as session:
        assert list(session.records(order="id"))[1:] == calls
    assert len(reports) > 4
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, total), (total, total))


_CALLS = [
    make_record(arguments='{"city":"北京"}', attributes={"n": n}, cost=0.5, output_chars=n)
    for n in range(6)
]
_JOURNAL = b"".join(start_line(call) + encode_end(call) for call in _CALLS)
_PATCHES = st.binary(max_size=8) | st.sampled_from(
    [b"\n", b'"', b"\\", b"null", b"9" * 30, b"e999", b"-", b"\\ud800", b"\\u0000", b"{", b"[]"]
)
_DAMAGE = st.tuples(st.integers(0, len(_JOURNAL)), st.sampled_from([0, 1, 2, 30, 500]), _PATCHES)


@settings(max_examples=12, phases=[Phase.generate])
@given(st.lists(st.lists(_DAMAGE, min_size=1, max_size=5), min_size=4, max_size=8))
def test_the_loader_survives_any_damage_and_keeps_every_intact_call(damage_by_segment):
    with tempfile.TemporaryDirectory() as name:
        folder, intact = Path(name), []
        for number, damage in enumerate(damage_by_segment):
            original = _JOURNAL.replace(b'"id":"0', b'"id":"%d' % number)
            text = original
            for at, length, patch in damage:
                text = text[:at] + patch + text[at + length :]
            write_segment(folder, text)
            kept = set(text.split(b"\n")) & set(original.split(b"\n"))
            intact += [
                msgspec.json.decode(line, type=CallRecord)
                for line in kept
                if line.startswith(journal_format.END_PREFIX)
            ]
        records, _ = read(folder)
        assert [call for call in intact if call not in records] == []
        assert len({record.id for record in records}) == len(records)
        assert journal_format.list_segments(folder) == []
