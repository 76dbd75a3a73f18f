"""What the proxy makes of the bytes that pass it."""

import json
import random

import pytest

import tooltrace
from support.catalogue import rows
from support.mcp_tasks import ACCEPTED, CASES, COURSES, CRASH, output, state, summary
from tooltrace._services.proxy import connection, framing, recorder
from tooltrace._store import open_store
from tooltrace.integrations import _mcp_tasks

SECOND_NS = 10**9


class Wire:
    """A recorder that hears everything before it starts, so that all of it is its backlog."""

    def __init__(self):
        self.recorder = recorder.Recorder("shop")

    def send(self, is_from_client, **message):
        data = json.dumps(message).encode() + b"\n"
        for at in range(0, len(data), 2**16):
            self.recorder.feed(is_from_client, data[at : at + 2**16])

    def ask(self, id, method, **params):
        self.send(True, jsonrpc="2.0", id=id, method=method, params=params)

    def call(self, id, tool="find", /, **arguments):
        self.ask(id, "tools/call", arguments=arguments, name=tool)

    def reply(self, id, result):
        self.send(False, result=result, jsonrpc="2.0", id=id)

    def list(self, *tools, **page):
        self.ask("list", "tools/list")
        self.reply("list", {"tools": tools, **page})

    def records(self, code=1):
        self.recorder.start()
        self.recorder.finish(code, was_stopped=False)
        return sorted(tooltrace.read().calls(limit=0), key=lambda record: record.id)


@pytest.fixture
def wire():
    return Wire()


def lost_calls(store):
    with open_store(store).session() as session:
        return session.dropped().lost_calls


@pytest.mark.parametrize(("form", "name"), CASES)
def test_a_task_is_followed_to_its_end(form, name, wire):
    steps, *ending = COURSES[form][name]
    wire.call(0)
    wire.reply(0, ACCEPTED[form])
    for id, (method, reply) in enumerate(steps, 1):
        wire.ask(id, method, **{} if method == "tasks/list" else {"taskId": "t1"})
        wire.send(False, id=id, **reply)
    assert list(map(summary, wire.records())) == [tuple(ending)]


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("method", ["notifications/tasks", "notifications/tasks/status"])
def test_a_notification_ends_a_task_also_before_its_acceptance(method, is_early, wire):
    wire.call(0)
    messages = [
        {"id": 0, "result": ACCEPTED["2026-07-28"]},
        {"method": method, "params": state("failed", error=CRASH)},
    ]
    for message in reversed(messages) if is_early else messages:
        wire.send(False, **message)
    assert list(map(summary, wire.records())) == [("error", "disk full")]


def test_a_task_lasts_until_its_status_is_final_and_not_until_it_is_fetched(wire, monkeypatch):
    now = recorder.perf_counter_ns()

    def at(seconds):
        monkeypatch.setattr(recorder, "perf_counter_ns", lambda: now + seconds * SECOND_NS)

    at(0)
    wire.call(0)
    wire.reply(0, ACCEPTED["2025-11-25"])
    at(100)
    wire.send(False, method="notifications/tasks/status", params=state("working", "half way"))
    wire.send(False, method="notifications/tasks/status", params=state("completed"))
    at(120)
    wire.ask(1, "tasks/result", taskId="t1")
    wire.reply(1, output("done"))
    [record] = wire.records()
    assert (record.output_preview, record.events[0].message) == ("done", "half way")
    assert 80 < record.duration_seconds <= 100


def test_a_task_that_nobody_asks_about_is_given_up_and_is_no_success(wire, monkeypatch):
    wire.call(0)
    wire.reply(0, ACCEPTED["2026-07-28"])
    later = recorder.perf_counter_ns() + (_mcp_tasks.SILENT_SECONDS + 1) * SECOND_NS
    monkeypatch.setattr(recorder, "perf_counter_ns", lambda: later)
    wire.ask(1, "ping")
    assert [(r.outcome, r.outcome_rule) for r in wire.records()] == [("cancelled", "unanswered")]


def test_large_messages_are_read_like_small_ones(wire):
    filler = "ab " * 2_000_000
    wire.call(1, "screenshot")
    wire.reply(1, {"content": [{"type": "image", "mimeType": "image/png", "data": filler}]})
    wire.call(2, "export")
    wire.reply(2, output(filler, True) | {"structuredContent": {"rows": filler}})
    wire.call(3, "upload", name="report", body=filler)
    wire.reply(3, {"structuredContent": {"isError": 0, "id": 2}} | output(filler))
    assert [(r.tool, r.outcome) for r in wire.records()] == [
        ("screenshot", "ok"),
        ("export", "error"),
        ("upload", "ok"),
    ]


@pytest.mark.parametrize("id_comes_first", [False, True])
def test_past_the_limit_a_reply_has_no_outcome_and_a_request_is_counted(
    id_comes_first, wire, store, monkeypatch
):
    monkeypatch.setattr(framing, "MAX_LINE_BYTES", 100_000)
    decoy = {"id": 1, "text": '","id":1}' * 30_000, "more": {"a": 0, "id": 1}}
    wire.call(1, "small")
    wire.call(2, "large")
    members = [("id", 2), ("result", decoy)]
    wire.send(False, **dict(members if id_comes_first else reversed(members)))
    wire.call(3, "larger", **decoy)
    wire.reply(1, output("done"))
    small, large = wire.records()
    assert (small.outcome, large.outcome, lost_calls(store)) == ("ok", "cancelled", 1)
    assert "did not read the reply" in large.error_message


def test_a_reply_too_deep_to_parse_is_no_death(wire):
    wire.call(1)
    wire.recorder.feed(False, b'{"id":1,"result":' + b"[" * 10**5 + b"]" * 10**5 + b"}\n")
    assert [record.outcome for record in wire.records()] == ["cancelled"]


def flood(wire, calls):
    for id in range(calls):
        wire.call(id)
        wire.reply(id, output("done"))


def test_a_backlog_is_recorded_whole_at_exit(wire, store):
    flood(wire, 2500)
    assert ([r.outcome for r in wire.records()], lost_calls(store)) == (["ok"] * 2500, 0)


def test_after_a_signal_the_backlog_is_counted_and_open_calls_get_their_real_ends(
    wire, store, monkeypatch
):
    wire.call("first")
    # The recorder takes its steps in order, so the signal's time runs out at this point.
    monkeypatch.setattr(recorder, "SECONDS_AFTER_SIGNAL", 0)
    wire.recorder._queue.put(wire.recorder.prepare_for_kill)
    flood(wire, 50)
    wire.reply("first", output("done"))
    flood(wire, 50)
    assert ([r.outcome for r in wire.records()], lost_calls(store)) == (["ok"], 100)


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_past_its_limit_invents_no_death_and_counts_every_call(
    seed, wire, store, monkeypatch
):
    chance = random.Random(seed)
    monkeypatch.setattr(recorder, "MAX_BACKLOG_BYTES", chance.randrange(2000, 20_000))
    for id in range(100):
        data = json.dumps({"id": id, "method": "tools/call", "params": {"name": "find"}}) + "\n"
        cut = chance.randrange(1, len(data))
        for piece in (data[:cut], data[cut:]):
            wire.recorder.feed(True, piece.encode())
        wire.reply(id, output("x" * chance.randrange(1000)))
    outcomes = [record.outcome for record in wire.records()]
    assert set(outcomes) == {"ok", "cancelled"}
    assert len(outcomes) + lost_calls(store) == 100


def test_the_oldest_of_too_many_open_calls_are_given_up(wire, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_PENDING", 20)
    for id in range(22):
        wire.call(id)
    for id in range(22):
        wire.reply(id, output("done"))
    assert [r.outcome for r in wire.records()] == ["cancelled"] * 2 + ["ok"] * 20


@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        *((id, id) for id in (0, "", None, 1.5, True, [1], {"a": 1}, "nan")),
        *((1, "1"), ("1", 1), (1.0, 1), (2**60 + 1, float(2**60)), (10**400, 10**400), ([], None)),
    ],
    ids=lambda id: repr(id)[:20],
)
def test_calls_that_share_any_id_are_answered_in_turn(asked, answered, wire):
    for tool in ("first", "second"):
        wire.call(asked, tool)
    for failed in (True, False):
        wire.reply(answered, output("so", failed))
    assert [(r.tool, r.outcome) for r in wire.records()] == [("first", "error"), ("second", "ok")]


def test_a_reply_to_something_else_with_a_calls_id_does_not_end_the_call(wire):
    wire.call(1, "number")
    wire.call("1", "text")
    wire.ask(1, "ping")
    wire.ask(1, "tools/list")
    wire.send(False, id=1, method="roots/list")
    wire.send(True, id=1, result={"roots": []})
    wire.send(False, id=1, level="info")
    for id, result in ((1, {"tools": []}), (1, {}), ("1", output("a")), (1, output("b", True))):
        wire.reply(id, result)
    assert list(map(summary, wire.records())) == [("error", "b"), ("ok", "a")]


def test_a_crash_on_windows_is_named_by_its_code_and_not_blamed_on_the_arguments(wire):
    wire.list({"name": "find", "inputSchema": {"required": ["order"]}})
    wire.call(1)
    assert wire.records(code=0xC0000005)[0].error_message.endswith("exit code 0xc0000005.")


@pytest.mark.parametrize(
    ("tool", "arguments", "text", "outcome"),
    [
        ("read_text_file", {"path": "/var/app.log"}, "Error: db is down\nretrying\n", "ok"),
        ("read_text_file", {"path": "app.log", "tail": 1}, "Error: db is down", "ok"),
        ("readFile", {"filePath": "out"}, "Error: file not found\n", "ok"),
        ("cat", {"name": "crash.txt"}, "Traceback (most recent call last):\nKeyError: 1", "ok"),
        ("get_file_contents", {"path": "a.json"}, '{"error": "quota exceeded"}', "ok"),
        ("read_multiple_files", {"paths": ["a.log"]}, "a.log:\nmake\nExit code: 2", "ok"),
        ("read_file", {"path": "/var/app.log"}, "Error: File not found", "error"),
        ("read_file", {"path": "/var/app.log"}, "Error: app.log is locked\nTry later.", "error"),
        ("read_file", {"path": "a.json"}, '{\n  "error": "No such file"\n}', "error"),
        ("read_file", {"path": "/var/app.log"}, "Error: connection refused", "error"),
        ("read_file", {"path": "notes.txt"}, '{"error": "quota exceeded"}', "error"),
        ("read_order", {"order": "7"}, "Error: db is down\nretrying\n", "error"),
        ("query", {"db_path": "a.db", "sql": "x"}, "Error: db is down", "error"),
    ],
)
def test_a_read_only_tool_that_returns_a_file_is_not_failing(tool, arguments, text, outcome, wire):
    for read_only, is_error in ((True, False), (True, True), (False, False)):
        wire.list({"name": tool, "annotations": {"readOnlyHint": read_only}})
        wire.call(1, tool, **arguments)
        wire.reply(1, output(text, is_error))
    read, flagged, _ = wire.records()
    assert (read.outcome, flagged.outcome) == (outcome, "error")


def test_one_line_that_the_server_marks_as_a_files_content_is_not_a_failure(wire):
    line = "Error: connection refused"
    wire.list({"name": "read_file", "annotations": {"readOnlyHint": True}})
    for key in ("content", "result"):
        wire.call(1, "read_file", path="app.log")
        wire.reply(1, output(line) | {"structuredContent": {key: line}})
    assert [record.outcome for record in wire.records()] == ["ok", "error"]


def test_only_a_tool_that_does_not_say_so_is_told_to_be_idempotent(wire):
    hints = {"write_file": True, "append": False}
    stated = {name: {"destructiveHint": True, "idempotentHint": hints[name]} for name in hints}
    wire.list(
        *({"name": name, "description": "Save it.", "annotations": stated[name]} for name in hints)
    )
    for name in [*hints] * 2:
        wire.call(1, name, text="hello")
        wire.reply(1, output("done"))
    wire.records()
    assert [(f.kind, f.tool) for f in tooltrace.read().findings()] == [("repeated_write", "append")]
    warned = [row.tool for row in tooltrace.read().tools() if "no-idempotency-key" in row.warnings]
    assert warned == ["append"]


def test_a_list_of_several_pages_is_recorded_whole_and_as_no_models_turn(wire, store):
    find = {"name": "find", "description": "Find an order.", "inputSchema": {"type": "object"}}
    wire.list(find, nextCursor="2")
    wire.list({"name": "cancel"})
    wire.call(1)
    [record] = wire.records()
    latest = "SELECT * FROM turns ORDER BY id DESC LIMIT 1"
    sql = f"""SELECT tool, description, schema_hash, service, is_listing, model FROM ({latest})
        JOIN toolsets ON toolsets.id = toolset JOIN definitions ON definitions.id = definition"""
    assert sorted(rows(store, sql)) == [
        ("cancel", None, None, record.service, True, None),
        ("find", "Find an order.", record.schema_hash, record.service, True, None),
    ]
