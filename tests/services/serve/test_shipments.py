"""What the server makes of shipments, good and bad."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from support.processes import wait_for
from support.shipping import SENDER, ShippingServer
from support.stores import make_record
from tooltrace import read, traced
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._intake.shipped_lines import ShipmentChecker
from tooltrace._model import journal_format, shipping_format
from tooltrace._model.journal_format import (
    ClosedLine,
    DiedLine,
    EventLine,
    StartLine,
    encode_end,
    encode_line,
)
from tooltrace._model.record import PROCESS_DIED, CallEvent, Outcome
from tooltrace._services.serve import receiver
from tooltrace._store.local import lines
from tooltrace.testing import capture

NOW = datetime.now(UTC)
CALL = make_record(id="a", started_at=NOW, arguments='{"iban":"DE-7731-XY"}')
END = encode_end(CALL)
START = encode_line(StartLine(**asdict(CALL) | {"outcome": None}))
OTHER = "0-ba9876543210-8"


@pytest.fixture
def server(tmp_path):
    made = ShippingServer(tmp_path / "server")
    made.start()
    yield made
    made.close()


def test_a_shipment_that_is_repeated_counts_once(server):
    retry = encode_line(EventLine("a", CallEvent("failed_attempt", NOW)))
    for _ in range(2):
        server.post(START + retry, lost=["0123456789abcdef.3"])
    assert [(call.attempts, call.process_id) for call in server.running()] == [(2, 7)]
    for body in (END, START + END, START):
        assert server.post(body).status_code == 200
        assert (server.calls(), server.running(), server.lost()) == ([CALL], [], 3)


def test_a_silent_sender_is_presumed_dead_until_it_is_heard_again(server):
    assert server.post(START).json()["was_known"] is False
    assert server.post().json()["was_known"] is True
    server.let_pass(shipping_format.SILENT_SECONDS)
    assert ([call.error_type for call in server.calls()], server.running()) == ([PROCESS_DIED], [])
    assert server.post(START).json()["was_known"] is False
    assert (server.calls(), len(server.running())) == ([], 1)
    server.let_pass(shipping_format.SILENT_SECONDS)
    assert len(server.calls()) == 1
    server.post(END)
    assert (server.calls(), server.running()) == ([CALL], [])


def test_a_restart_kills_nobody_and_forgets_no_silence(server):
    server.post(START)
    server.stop()
    server.start()
    assert (server.calls(), len(server.running())) == ([], 1)
    server.let_pass(shipping_format.SILENT_SECONDS)
    assert [call.error_type for call in server.calls()] == [PROCESS_DIED]


def test_a_call_is_stuck_only_once_its_sender_has_vouched_for_it(server):
    long_ago = StartLine(**asdict(CALL) | {"outcome": None, "started_at": NOW - timedelta(hours=1)})
    server.post(encode_line(long_ago))
    assert read(server.folder).findings() == []
    server.post(is_current=True)
    assert [each.kind for each in wait_for(read(server.folder).findings)] == ["stuck"]


def test_a_call_whose_end_was_lost_is_no_death(server):
    server.post(START)
    server.post(encode_line(ClosedLine("a")))
    server.post(START.replace(b'"a"', b'"b"'), sender=OTHER, has_died=True, has_gaps=True)
    assert (server.calls(), server.running(), server.lost()) == ([], [], 1)


def test_times_are_stored_by_the_servers_clock_and_a_call_still_counts_once(server):
    slow = encode_end(replace(CALL, started_at=NOW - timedelta(hours=5)))
    refused = server.post(slow, sent_at=time.time() - 5 * 3600)
    assert refused.status_code == shipping_format.WRONG_CLOCK_STATUS
    assert (server.calls(), refused.json()["server_time"] >= NOW.timestamp()) == ([], True)
    server.post(slow, clock_offset=5 * 3600)
    assert server.calls() == [CALL]
    server.post(slow, clock_offset=5 * 3600 + 1, is_retimed=True)
    assert server.calls() == [CALL]


def test_each_kind_of_bad_request_is_refused_with_its_cause(server):
    for options, status, cause in [
        ({"body": END, "token": "another"}, 401, "token"),
        ({"body": END[:-5]}, 400, "middle of a line"),
        ({"body": END, "format": 99, "sender": 5}, 400, "upgrade the server"),
        ({"body": END, "header": "[" * 5000}, 400, "header"),
        ({"body": END, "sender": "../x"}, 400, "sender"),
        ({"body": END, "hash_keys": ["../x"]}, 400, "hash_keys"),
        ({"body": b"\n" * (shipping_format.MAX_BODY_BYTES + 1)}, 413, "4 MiB"),
        ({"body": b"x\n" * 100_000}, 422, "JSON"),
        ({"body": encode_line(DiedLine(OTHER))}, 422, "kind of line"),
    ]:
        reply = server.post(**options)
        assert (reply.status_code, cause in reply.json()["cause"]) == (status, True), reply.text
    assert server.calls() == []
    reply = server.post(END.replace(b'"ok"', b'"fine"') + END)
    assert (reply.json()["rejected_calls"], server.calls()) == (1, [CALL])


def test_a_flood_of_senders_or_lines_waits_and_the_others_stay_alive(server, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_SENDERS", 1)
    assert server.post(START).status_code == 200
    assert server.post(END, sender=OTHER).status_code == 503
    monkeypatch.setattr(receiver, "MAX_UNLOADED_BYTES", 0)
    assert [server.post(END).status_code, server.post().status_code] == [503, 200]


def test_a_backlog_is_loaded_with_no_reader_and_its_senders_may_go_on(server, monkeypatch):
    monkeypatch.setattr(journal_format, "SEGMENT_BYTES", len(END))
    monkeypatch.setattr(receiver, "MAX_UNLOADED_BYTES", len(END))
    for name in b"ab":
        wait_for(lambda: server.post(END.replace(b'"a"', b'"%c"' % name)).ok)  # noqa: B023
    assert [call.id for call in server.calls()] == ["a", "b"]


def test_the_servers_own_settings_hold_for_ends_starts_and_events(tmp_path, config_file):
    config_file("""
        redact = ["iban"]
        [tools.quiet]
        capture_content = false
        [tools.hidden]
        record = false
        [tools.paid]
        cost = 2
    """)
    progress = encode_line(EventLine("a", CallEvent("progress", NOW, "asking about DE-7731-XY")))
    check = ShipmentChecker(Sanitizer(tmp_path)).check
    tool = f'"{CALL.tool}"'.encode()
    for name, count in (("other", 3), ("quiet", 3), ("hidden", 0), ("paid", 3)):
        body = (START + progress + END).replace(tool, f'"{name}"'.encode())
        kept = check(body, SENDER, 0).lines
        assert (b"7731" in kept, len(kept.splitlines())) == (False, count)
    start, _, end = map(lines.parse, kept.splitlines())
    assert (start.start.outcome, end.outcome, end.cost) == (None, Outcome.OK, 2)


def test_a_programs_correction_stands_until_the_servers_file_speaks_of_its_tool(
    server, tmp_path, monkeypatch
):
    def use(folder, text):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "tooltrace.toml").write_text(text)
        monkeypatch.setenv("TOOLTRACE_CONFIG", str(tmp_path / folder / "tooltrace.toml"))

    def outcomes():
        return {call.tool: call.outcome for call in server.calls()}

    use("pod", '[tools."*"]\nerror = ["Back soon"]')
    with capture() as calls:
        for name in ("shared", "own"):
            traced(name=name)(lambda: "Back soon")()
    use("etc", '[tools.shared]\nerror = ["Back soon"]')
    server.post(b"".join(map(encode_end, calls)))
    assert outcomes() == {"shared": "error", "own": "error"}
    use("etc", 'release = "1"')
    assert outcomes() == {"shared": "ok", "own": "error"}
    use("etc", "[tools.own]\nerror = []")
    assert outcomes() == {"shared": "ok", "own": "ok"}


def test_text_past_the_recorders_limits_is_cut(tmp_path):
    huge = replace(
        CALL, tool="t " * 5000, output_preview="p " * 5000, attributes={"k": "v " * 9999}
    )
    for name in ("tool", "output_preview", "attributes"):
        line = encode_end(replace(CALL, **{name: getattr(huge, name)}))
        assert 0 < len(ShipmentChecker(Sanitizer(tmp_path)).check(line, SENDER, 0).lines) < 2000


@settings(max_examples=300)
@given(st.sampled_from([START, END]), st.data(), st.sampled_from([0, 60, 2**35]))
def test_whatever_is_shipped_the_journal_gets_only_lines_that_load(tmp_path, line, data, offset):
    at = data.draw(st.integers(0, len(line) - 2))
    damaged = (
        line[:at] + data.draw(st.binary(max_size=4)) + line[at + data.draw(st.integers(0, 1)) :]
    )
    checked = ShipmentChecker(Sanitizer(tmp_path)).check(damaged, SENDER, offset)
    assert checked.lines or checked.rejected_lines
    for kept in checked.lines.split(b"\n")[:-1]:
        lines.parse(kept)
        assert journal_format.read_head(kept).id
