"""Importing every day: only what is new, in place of worse records, and nothing that was erased."""

import subprocess
import sys
from datetime import datetime

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from support import transcripts
from support.otlp import stored
from support.processes import running
from support.stores import fill_store, make_record, write_segment
from support.transcripts import DONE, chat, claude, codex, flagged, ran, script, script_ended, write
from tooltrace._cli import forget, import_files
from tooltrace._errors import InputError
from tooltrace._intake.formats.transcripts.transcript import ConversationHash
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.journal_format import encode_end
from tooltrace._rules.messages import ToolCallRequest

SCRIPT_ID = f"call_{'a' * 24}"
# The ids that the last release gave to this script, and to Claude Code's `toolu_a`.
RELEASED_SCRIPT, RELEASED_A = "b4555609881d0f8671e3b9c1", "41d8c4f104af9e64913fc68b"
ROLLOUT = codex(script(SCRIPT_ID), ran("e1", "ls"), ran("e2", "make", 2), script_ended(SCRIPT_ID))


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).output


def said_by_import(*arguments):
    return run(import_files.command, *arguments)


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


def test_with_no_path_the_agents_folders_are_read_and_then_only_what_changed(home, store):
    with pytest.raises(InputError, match=r"there is no .*\.claude"):
        said_by_import()
    session = write(
        home / ".claude/projects/p/a.jsonl", claude(("a", "Read", DONE), cwd="C:\\a\\b")
    )
    rollout = [ROLLOUT[0] | {"payload": {"id": "s2", "cwd": "/srv/wiki/"}}, *ROLLOUT[1:]]
    write(home / ".codex/archived_sessions/a.jsonl", rollout)
    message = transcripts.gemini("a", "success", {"output": ""}, args={"command": "git log"})
    write(home / ".gemini/tmp/x/chats/a.jsonl", [transcripts.GEMINI, message])
    (home / ".gemini/tmp/x/.project_root").write_text("/srv/shop")
    assert "Imported 4 new calls." in said_by_import()
    assert sorted(tuple(call.attributes.values()) for call in stored(store)) == [
        ("b",),
        ("shop", "git log"),
        ("wiki", "ls"),
        ("wiki", "make"),
    ]
    run(forget.command, "--tool", "run_shell_command", "--yes")
    assert said_by_import().startswith("Imported 0 new calls. Skipped 3 unchanged files.")
    write(session, claude(("a", "Read", DONE), ("b", "Read", DONE), cwd="C:\\a\\b"))
    assert "1 new call, and skipped 1 already counted. Skipped 2 unchanged" in said_by_import()
    (store / "tombstones").unlink()
    assert "Imported 1 new call," in said_by_import()


def test_files_are_read_again_for_a_new_database_or_a_tool_that_is_wanted_again(
    store, tmp_path, config_file
):
    path = write(tmp_path / "a.jsonl", claude(("a", "Read", DONE), ("b", "Bash", DONE)))
    config_file("[tools.Bash]\nrecord = false")
    assert "Imported 1 new call." in said_by_import(path)
    config_file("")
    assert "Imported 1 new call," in said_by_import(path)
    (store / "database/calls.v1.duckdb").unlink()
    assert "Imported 2 new calls." in said_by_import(path)


def test_follow_imports_what_is_written_until_it_is_stopped(home, store):
    write(home / ".claude/projects/p/a.jsonl", claude(("a", "Read", DONE)))
    command = (sys.executable, "-m", "tooltrace", "import", "--follow")
    with running(*command, stdout=subprocess.PIPE, text=True) as process:
        assert "Imported 1 new call." in process.stdout.readline()
        # Moving the folder into place lets no look see half of the file.
        write(home / "draft/sessions/a.jsonl", ROLLOUT).parents[1].rename(home / ".codex")
        assert "Imported 2 new calls." in process.stdout.readline()
        assert len(stored(store)) == 3
    assert process.returncode == 0 or sys.platform == "win32"


def released(store):
    """Store what the last release made of a rollout, a session and two runs, and return those."""
    trail = ConversationHash(Sanitizer(store))
    trail.add(transcripts.PROMPT)
    both_runs = trail.id_of(ToolCallRequest("call_0", "find", '{"order": 7}'))
    usual = {"service": "mine", "conversation_id": "s1", "arguments": "{}"}
    records = [
        make_record(id=RELEASED_SCRIPT, tool="exec", **usual),
        make_record(id=RELEASED_A, tool="Bash", outcome="error", **usual),
        make_record(id=both_runs, tool="find", output_chars=7, output_hash=None, **usual),
    ]
    fill_store(store, records)
    folder = store.with_name("in")
    write(folder / "a.jsonl", ROLLOUT)
    write(folder / "b.jsonl", claude(("a", "Bash", flagged("No")), toolDenialKind="user-rejected"))
    write(folder / "c.jsonl", [chat(result, id="call_0") for result in ("shipped", "Error: down")])
    return folder


def test_what_the_last_release_misread_is_replaced_under_the_service_it_was_given(store):
    assert "Corrected 3 stored calls." in said_by_import(released(store))
    assert sorted((call.service, call.tool, call.outcome) for call in stored(store)) == [
        ("mine", "Bash", "denied"),
        ("mine", "exec_command", "error"),
        ("mine", "exec_command", "ok"),
        ("mine", "find", "error"),
        ("mine", "find", "ok"),
    ]


def test_what_was_erased_does_not_come_back_under_a_new_id(store):
    folder = released(store)
    run(forget.command, "--conversation", "s1", "--yes")
    assert "Left out 5 calls that `forget` erased" in said_by_import(folder)
    assert stored(store) == []


def test_a_call_imported_without_content_gains_none(store, tmp_path, config_file):
    config_file("capture_content = false")
    said_by_import(write(tmp_path / "a.jsonl", ROLLOUT))
    before = stored(store)
    config_file("")
    said_by_import(write(tmp_path / "copy.jsonl", ROLLOUT))
    assert stored(store) == before
    assert [call.attributes for call in before] == [{}, {}]


def proxied(id, **fields):
    """Return the line that the proxy writes for a call of `session`."""
    record = make_record(tool="get", mcp_server="shop-server", tool_call_id=f"toolu_{id}", **fields)
    at = datetime.fromisoformat(transcripts.at(1))
    return encode_end(replace(record, started_at=at))


def session(path):
    late = flagged("Tool call timed out.")
    calls = [(id, "mcp__shop__get", late if id == "b" else DONE) for id in "abc"]
    return write(path, claude(*calls, cwd="/srv/shop"))


@pytest.mark.parametrize("is_proxy_first", [True, False])
def test_a_call_that_the_proxy_recorded_too_counts_once(is_proxy_first, store, tmp_path):
    if not is_proxy_first:
        said_by_import(session(tmp_path / "a.jsonl"))
    write_segment(store, proxied("a", duration_seconds=0.25), proxied("b", outcome="cancelled"))
    said_by_import(session(tmp_path / "b.jsonl"))
    a, b, c = sorted(stored(store), key=lambda call: call.tool_call_id)
    assert (a.tool, a.duration_seconds, a.attributes["project"]) == ("get", 0.25, "shop")
    assert (a.conversation_id, a.model, b.outcome) == ("s1", "opus", "timeout")
    assert c.tool == "mcp__shop__get"
    run(forget.command, "--tool", "get", "--yes")
    said_by_import(session(tmp_path / "c.jsonl"))
    assert stored(store) == [c]
