"""The tools that imported requests and Claude Code's transcripts show to have been offered."""

from datetime import datetime

from click.testing import CliRunner

import tooltrace
from support.catalogue import definition, offered, rows
from support.stores import fill_store, make_record
from support.transcripts import DONE, at, chat, claude, write
from tooltrace._cli import forget
from tooltrace._intake.destination import local_store
from tooltrace._intake.importing import import_files
from tooltrace._rules.transcribed import record_id


def deferred(added=(), removed=()):
    change = {"type": "deferred_tools_delta", "addedNames": added, "removedNames": removed}
    return {"type": "attachment", "sessionId": "s1", "attachment": change}


def request_with(*names):
    shape = {"tools": [{"name": name, "input_schema": {}} for name in names]}
    about = {"sessionId": "s1", "shapeHash": str(names)}
    return about | {"type": "api-request-shape", "shape": shape}, about | {"type": "api-request"}


SESSION = [
    deferred(added=["WebFetch", "mcp__shop__get"]),
    *request_with("Read"),
    *claude(("a", "Read", DONE), ("b", "Read", DONE)),
    deferred(removed=["WebFetch"]),
    *request_with(),
    *claude(("c", "Read", DONE)),
]


def test_each_of_claude_codes_replies_is_a_turn_with_its_loaded_and_deferred_tools(store, tmp_path):
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", SESSION * 2))], "mine")
    assert offered(store) == {"Read": 3, "mcp__shop__get": 3, "WebFetch": 2}
    assert rows(store, "SELECT DISTINCT service, conversation_id FROM turns") == [("mine", "s1")]
    assert rows(store, "SELECT tool, mcp_server, tokens > 0 FROM definitions ORDER BY tool") == [
        ("Read", None, True),
        ("WebFetch", None, None),
        ("mcp__shop__get", "shop", None),
    ]


def test_an_erased_conversation_does_not_come_back_as_turns(store, tmp_path):
    ids = [record_id(f"toolu_{id}") for id in "abc"]
    fill_store(store, [make_record(id=id, conversation_id="s1") for id in ids])
    CliRunner().invoke(forget.command, ["--conversation", "s1", "--yes"])
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", SESSION))])
    assert offered(store) == {}


def test_a_tool_whose_calls_the_proxy_recorded_does_not_pass_for_unused(store, tmp_path):
    lines = [deferred(added=["mcp__shop__get", "WebFetch"]), *claude(("a", "mcp__shop__get", DONE))]
    served = {"tool": "get", "mcp_server": "shop-server", "tool_call_id": "toolu_a"}
    fill_store(store, [make_record(started_at=datetime.fromisoformat(at(1)), **served)])
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", lines))])
    tools = tooltrace.read().tools(since="all")
    assert {row.tool: row.calls for row in tools} == {"get": 1, "WebFetch": 0}


def test_a_request_is_one_turn_however_many_later_ones_repeat_it(store, tmp_path):
    logged = [chat(*"ab"[:length]) for length in (0, 0, 1, 2)]
    saved = [*chat("a", prompt="Another"), {"role": "assistant", "content": "Done"}]
    tools = [definition("find"), definition("cancel")]
    lines = [{"tools": tools, "messages": messages} for messages in (*logged, saved)]
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", lines))])
    assert offered(store) == {"find": 6, "cancel": 6}
