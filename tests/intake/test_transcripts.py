"""`tooltrace import` of coding agents' transcripts, lists of messages, and folders of them."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tooltrace
from support.otlp import stored
from support.processes import outside_data
from support.transcripts import (
    DONE,
    GEMINI,
    answer,
    ask,
    at,
    chat,
    claude,
    codex,
    completed,
    flagged,
    gemini,
    ran,
    script,
    script_ended,
    served,
    write,
)
from tooltrace._errors import InputError
from tooltrace._intake import staging
from tooltrace._intake.destination import local_store
from tooltrace._intake.formats.transcripts.shell_commands import command_name
from tooltrace._intake.importing import import_files


@pytest.mark.parametrize(
    ("name", "service", "outcomes"),
    [
        ("claude_code_denial.jsonl", "claude-code", {"ok": 1, "denied": 1}),
        ("claude_code_selfcorrect.jsonl", "claude-code", {"ok": 1, "error": 1}),
        ("codex_selfcorrect.jsonl", "codex", {"ok": 1, "error": 1}),
        ("codex_example.jsonl", "codex", {"ok": 84, "error": 3}),
        ("gemini_selfcorrect.jsonl", "gemini-cli", {"ok": 1, "error": 1}),
        ("openai_messages.json", "messages", {"ok": 5}),
    ],
)
def test_a_public_transcript_gives_its_known_counts_twice_over(name, service, outcomes, store):
    path = str(outside_data(f"transcripts/{name}"))
    new = [import_files(local_store(store), [path]).new for _ in range(2)]
    assert new == [sum(outcomes.values()), 0]
    assert Counter(call.outcome for call in stored(store)) == outcomes
    assert {call.service for call in stored(store)} == {service}


def test_claude_codes_results_and_what_people_stopped(load):
    cases = [
        ("Bash", flagged("Exit code 2\nno such file"), "error"),
        ("Bash", {"content": "Error: a line of a log that was read"}, "ok"),
        ("Bash", flagged("The user doesn't want to proceed with this tool use."), "denied"),
        ("Bash", flagged("Exit code 137\n[Request interrupted by user for tool use]"), "cancelled"),
        (
            "Read",
            flagged("<tool_use_error>Sibling tool call errored</tool_use_error>"),
            "cancelled",
        ),
        ("Task", {"content": [{"type": "text", "text": "API Error: 529 Overloaded"}]}, "error"),
        ("mcp__my_wiki__get_page", {"content": "password=hunter22"}, "ok"),
    ]
    calls = load(*claude(*((n, name, result) for n, (name, result, _) in enumerate(cases))))
    assert [call.outcome for call in calls] == [outcome for *_, outcome in cases]
    assert [call.duration_seconds for call in calls] == [3, 3, None, None, None, 3, 3]
    assert {(c.conversation_id, c.model, c.release) for c in calls} == {("s1", "opus", "2.1.0")}
    assert (calls[0].duration_inferred, calls[1].retry_of) == (True, calls[0].id)
    assert (calls[-1].mcp_server, calls[-1].output_preview) == ("my_wiki", "password=[REDACTED]")


def notice(task_id, status, summary=""):
    parts = {"task-id": task_id, "status": status, "summary": f'Background command "x" {summary}'}
    said = "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in parts.items())
    return {"type": "queue-operation", "content": f"<task-notification>\n{said}"}


def test_claude_codes_own_marks_outrank_its_words(load):
    def background(id, **more):
        return {"toolUseResult": {"backgroundTaskId": id, **more}}

    cases = [
        (flagged("Not today"), {"toolDenialKind": "permission-rule"}, "denied"),
        (flagged("Not today"), {"permissionDecision": {"decision": "reject"}}, "denied"),
        (flagged("Not today"), {"toolDenialKind": "interrupted"}, "cancelled"),
        (flagged("Exit code 1"), {"toolUseResult": {"interrupted": True}}, "cancelled"),
        (flagged("No"), {"toolResultFileRefusal": {"reason": "text_not_found"}}, "invalid_args"),
        (flagged("Exit code 1"), {"permissionDecision": {"decision": "accept"}}, "error"),
        (DONE, background("red"), "error"),
        (DONE, background("running"), "ok"),
        (DONE, background("killed"), "cancelled"),
        (DONE, background("slow", timedOutAfterMs=9), "ok"),
        (DONE, background("hung", timedOutAfterMs=9), "timeout"),
        (DONE, background("polled"), "error"),
        ({"content": "Command running in background with ID: stopped"}, {}, "cancelled"),
    ]
    lines = [
        line
        for number, (result, marks, _) in enumerate(cases)
        for line in claude((number, "Bash", result), **marks)
    ]
    # Requests repeat every message, without its marks.
    lines += [{"type": "api-request-blob", "message": line.get("message")} for line in lines]
    lines += [notice("red", "failed", "failed with exit code 4"), notice("slow", "completed")]
    lines += [notice("killed", "killed"), notice("hung", "killed")]
    launched = {"status": "async_launched", "agentId": "helper"}
    lines += [*claude(("agent", "Agent", DONE), toolUseResult=launched), notice("helper", "failed")]
    polled = {"task": {"task_id": "polled", "status": "failed", "exitCode": 2}}
    lines += claude(("poll", "TaskOutput", {"content": "Exit code 2"}), toolUseResult=polled)
    lines += claude(("stop", "TaskStop", DONE))
    lines[-2]["message"]["content"][1]["input"] = {"task_id": "stopped"}
    calls = {call.tool_call_id.removeprefix("toolu_"): call for call in load(*lines)}
    assert [calls[str(n)].outcome for n in range(len(cases))] == [case[-1] for case in cases]
    assert (calls["6"].error_type, calls["poll"].outcome) == ("exit_code_4", "ok")
    assert calls["agent"].outcome == "error"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("go test ./...", "go test"),
        ("cd 'my app' && TOKEN=abc timeout 30 npm run build -- --prod | tail", "npm run build"),
        ("# look first\nsudo /usr/bin/git -C app status 2>&1", "git status"),
        ("source .venv/bin/activate; python3 -m pytest -q", "python3 -m pytest"),
        (["bash", "-lc", "uv run pytest tests"], "uv run pytest"),
        (["rg", "-n", "x"], "rg"),
        ("mysql hunter22", "mysql"),
        ("A=$(date +%s) make", "make"),
        ('echo "a; b" <<EOF\nsecret\nEOF', "echo"),
        ("for f in *.py; do wc -l $f; done", "wc"),
        ("'unclosed", None),
        ("", None),
    ],
)
def test_a_command_is_named_by_its_program_and_never_by_its_arguments(command, name):
    assert command_name(command) == name


def test_a_file_that_an_mcp_server_returned_is_no_failure(load):
    log = "Error: db was down\nconnected\n"
    results = [{"content": log}, flagged(log), {"content": "Error: cannot open app.log"}]
    lines = claude(*((n, "mcp__fs__read_text_file", result) for n, result in enumerate(results)))
    for line in lines[2::2]:
        line["message"]["content"][1]["input"] = {"path": "app.log"}
    assert [call.outcome for call in load(*lines)] == ["ok", "error", "error"]


def test_a_projects_name_is_masked_like_any_attribute(load):
    lines = claude(("a", "Read", DONE), ("b", "Read", DONE), cwd="/srv/hunter22x")
    lines[2]["message"]["content"][1]["input"] = {"password": "hunter22x"}
    lines[4]["cwd"] = "/srv/ann@example.com"
    assert all(call.attributes["project"].startswith("[REDACTED]") for call in load(*lines))


def test_calls_that_a_person_stopped_do_not_make_a_tool_look_hung(store, tmp_path):
    stopped = flagged("[Request interrupted by user for tool use]")
    calls = [(n, "Bash", stopped if n % 2 else DONE) for n in range(40)]
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", claude(*calls)))])
    [row] = tooltrace.read().health(since="all")
    assert (row.status, tooltrace.read().findings(since="all")) == ("healthy", [])


def test_a_folder_of_sessions_with_all_that_gathers_in_one(store, tmp_path, cli):
    folder, first = tmp_path / "projects", ("a", "Read", DONE)
    inner = claude(("c", "Grep", DONE), agentId="x1", isSidechain=True)
    progress = [
        {"type": "progress", "sessionId": "s1", "data": {"type": "agent_progress", "message": line}}
        for line in (*inner, *claude(("d", "Glob", DONE), agentId="x2"))
    ]
    session = write(folder / "p/s1.jsonl", claude(first, ("b", "Task", None)) + progress)
    session.write_bytes(session.read_bytes() + '{"type": "user", "text": "北'.encode()[:-1])
    write(folder / "p/s2.jsonl", claude(first, session="s2") * 2)
    write(folder / "p/s1/subagents/agent-x1.jsonl", inner)
    write(folder / "p/s1/subagents/agent-x1.meta.json", [{"agentType": "Explore"}])
    bad = write(folder / "q/bad.jsonl", claude(("e", "Edit", DONE)))
    bad.write_text(bad.read_text() + "{broken\n{}\n")
    for name, text in {"new.jsonl": '{"pare', "empty.jsonl": "", "notes.md": "# Hi"}.items():
        (folder / "q" / name).write_text(text)
    code, out, err = cli("import", str(folder))
    assert (code, "Imported 4 new calls, and skipped 3" in out) == (0, True)
    assert "1 call with no result" in out
    assert "Passed over 4 empty or unrelated files" in out
    damaged, unfinished = err.splitlines()
    assert "1 damaged line" in damaged
    assert "bad.jsonl, line 5: not valid JSON" in damaged
    assert "s1.jsonl, line 14" in unfinished
    assert {call.tool: call.agent for call in stored(store)} == {
        "Read": None,
        "Grep": "Explore",
        "Glob": "subagent",
        "Edit": None,
    }
    write(session, claude(first, ("b", "Task", DONE)))
    assert "Imported 1 new call," in cli("import", str(folder))[1]
    assert {call.agent for call in stored(store) if call.tool == "Grep"} == {"Explore"}


def test_several_processes_read_a_large_folder_as_one_would(tmp_path, monkeypatch):
    folder = tmp_path / "projects"
    for number in range(12):
        calls = [("copied", "Read", DONE), (number, "Bash", flagged("Exit code 1"))]
        write(
            folder / f"{number:02}.jsonl", claude(*calls, session=f"s{number}") * (1 + number % 2)
        )
    (folder / "bad.json").write_text("{\n,")
    monkeypatch.setenv("TOOLTRACE_HASH_KEY", "shared")
    alone = import_files(local_store(tmp_path / "alone"), [str(folder)])
    monkeypatch.setattr(staging, "_SHARED_FROM_BYTES", 0)
    monkeypatch.setattr(staging, "_MAX_SHARED_FILE_BYTES", (folder / "01.jsonl").stat().st_size - 1)
    assert import_files(local_store(tmp_path / "shared"), [str(folder)]) == alone
    assert stored(tmp_path / "shared") == stored(tmp_path / "alone")
    assert (alone.new, len(alone.bad_files)) == (13, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(tmp_path):
    write(tmp_path / "projects/a.jsonl", claude(("a", "Read", DONE)))
    shown, terminal = os.openpty()
    command = (sys.executable, "-m", "tooltrace", "import", tmp_path / "projects")
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Reading files" in os.read(shown, 10_000)


def test_codexs_results(load):
    def exited(code):
        return f"Chunk ID: 1\nWall time: 0.5000 seconds\nProcess {code}\nOutput:\nError: logged\n"

    refused = {"Ok": {"isError": True}}
    ended = {"type": "mcp_tool_call_end", "call_id": "m", "invocation": {"server": "my-wiki"}}
    cases = {
        exited("exited with code 0"): "ok",
        exited("exited with code 1"): "error",
        exited("running with session ID 7"): "ok",
        json.dumps({"output": "", "metadata": {"exit_code": 2, "duration_seconds": 0.5}}): "error",
        "exec command rejected by user": "denied",
        "Wall time: 9.0 seconds\naborted by user": "cancelled",
        "apply_patch verification failed: Failed to find expected lines in a.py": "invalid_args",
        "failed to parse function arguments: missing field `cmd`": "invalid_args",
        "Plan updated": "ok",
    }
    calls = load(
        *codex(
            *(item for output in cases for item in (ask("call_0"), answer("call_0", output))),
            ask("m", "get", namespace="mcp__my_wiki__"),
            ("event_msg", ended | {"result": refused}),
            answer("m", "Ask again later"),
            ask("never"),
            ("event_msg", {"type": "turn_aborted"}),
        )
    )
    assert [call.outcome for call in calls] == [*cases.values(), "error", "cancelled"]
    assert {(c.duration_seconds, c.duration_inferred) for c in calls[:4]} == {(0.5, False)}
    assert (calls[8].duration_seconds, calls[8].duration_inferred) == (2, True)
    assert (calls[9].tool, calls[9].mcp_server) == ("mcp__my_wiki__get", "my-wiki")
    assert {(call.conversation_id, call.model) for call in calls} == {("s1", "gpt")}


def test_the_tools_that_codexs_scripts_ran_are_its_calls(load):
    def failed(id, source, error, *runs):
        return script(id, source), *runs, script_ended(id, "failed", f"Script error:\n{error}")

    late = {"error": {"message": "call failed\n\nCaused by:\n    timed out after 5s"}}
    calls = load(
        *codex(
            script("a"),
            ran("exec-1", "cd x && go test ./...", 1, "--- FAIL: TestCart"),
            ran("exec-2", "cat log", 0, "Error: logged"),
            served("exec-3", "Order 7 is elsewhere", "failed"),
            completed("McpToolCall", "exec-4", "failed", server="s", tool="slow", **late),
            completed("FileChange", "exec-5", "declined"),
            ran("exec-6", "ls", source="user_shell"),
            script_ended("a"),
            *failed("b", "tools.nope()", "TypeError: tools.nope is not a function"),
            *failed("c", "let = ;", "SyntaxError: Unexpected token"),
            *failed("d", "tools.view_image({})", "failed to parse function arguments: no `path`"),
            *failed("e", "", "Error: it exited with 2", ran("exec-1", "make", 2)),
            script("f"),
            script_ended("f", said="2"),
            script("g"),
            script_ended("g", "running with cell ID 9"),
            ask("w", "wait", arguments='{"cell_id": "9"}'),
            ran("exec-7", "sleep 9; false", 1),
            script_ended("w", said='{"exit_code": 1}'),
        )
    )
    assert [(call.tool, call.outcome) for call in calls] == [
        ("exec_command", "error"),
        ("exec_command", "ok"),
        ("mcp__my_shop__get_order", "error"),
        ("mcp__s__slow", "timeout"),
        ("apply_patch", "denied"),
        ("nope", "unknown_tool"),
        ("exec", "invalid_args"),
        ("view_image", "invalid_args"),
        ("exec_command", "error"),
        ("exec", "ok"),
        ("wait", "ok"),
        ("exec_command", "error"),
    ]
    assert calls[0].error_message == "Exit code 1: --- FAIL: TestCart"
    assert calls[0].attributes == {"command": "go test"}
    assert (calls[2].mcp_server, calls[2].duration_seconds) == ("my-shop", 0.1)


def test_codexs_events_say_how_its_direct_calls_ended_also_after_they_returned(load):
    running = "Wall time: 1.0 seconds\nProcess running with session ID 7\nOutput:\n"
    calls = load(
        *codex(
            *(ask("m", "get_order", namespace="mcp__shop"), served("m", "Elsewhere", "failed")),
            answer("m", "Wall time: 5.0 seconds\nOutput:\nElsewhere"),
            *(ask("n", "nope"), answer("n", "unsupported call: nope")),
            *(
                ask("a"),
                answer("a", running),
                ask("w", "write_stdin", arguments='{"session_id":7}'),
            ),
            ran("a", "make", 2, process_id="7"),
            answer("w", "Wall time: 1.0 seconds\nProcess exited with code 2\nOutput:\n"),
            *(ask("b"), answer("b", running), ("event_msg", {"type": "task_complete"})),
            ran("b", "npm start", -1, process_id="8"),
        )
    )
    assert [call.outcome for call in calls] == ["error", "unknown_tool", "error", "ok", "cancelled"]
    assert calls[0].duration_seconds == 0.1


def test_gemini_clis_status_and_its_shells_own_lines_outrank_the_output(load):
    def wrapped(text):
        return {"output": f"<untrusted_context>\n{text}\n</untrusted_context>"}

    end = "\nProcess Group PGID: 9"
    late = "Command was automatically cancelled because it exceeded the timeout of 5.0 minutes."
    reply = [{"functionResponse": {"response": {"content": [{"type": "text", "text": "Gone"}]}}}]
    failure = (
        f"MCP tool 'get' reported tool error for call: {{}} with response: {json.dumps(reply)}"
    )
    calls = load(
        GEMINI,
        gemini("a", "scheduled", {}, timestamp=at(0)),
        gemini("a", "success", wrapped(f"Output: Error: logged{end}"), timestamp=at(2)),
        gemini("b", "success", wrapped(f"Output: no such rule\nExit Code: 2{end}")),
        gemini("c", "success", wrapped(f"Output: (empty)\nSignal: 11{end}")),
        gemini("d", "success", wrapped(late)),
        gemini("e", "success", wrapped("Command was cancelled by user before it could complete.")),
        gemini("f", "success", {"output": "Error: db was down"}, "read_file"),
        gemini("g", "success", wrapped("Error: no such order"), "mcp_shop_get"),
        gemini("h", "success", wrapped(failure), "mcp_shop_get"),
    )
    calls.sort(key=lambda call: call.tool_call_id[-1])
    outcomes = ["ok", "error", "error", "timeout", "cancelled", "ok", "error", "error"]
    assert [call.outcome for call in calls] == outcomes
    assert (calls[0].duration_seconds, calls[1].duration_seconds) == (2, None)
    assert (calls[1].error_message, calls[7].error_message) == ("Exit code 2: no such rule", "Gone")


@pytest.mark.parametrize("id", ["call_0", "call_DgGFzFbRW27SWYumz1xk"])
def test_a_codex_fork_adds_only_its_own_calls(id, load):
    parent = codex(ask(id), answer(id, "one"))
    load(*parent)
    own = codex(ask("call_1"), answer("call_1", "two"), session="fork")
    calls = load(own[0], *parent, *own[3:])
    assert sorted((c.output_preview, c.conversation_id) for c in calls) == [
        ("one", "s1"),
        ("two", "fork"),
    ]


def test_a_forks_copy_of_a_failed_script_changes_nothing(load):
    id, failure = f"call_{'a' * 24}", "Script error:\nTypeError: x is undefined"
    parent = codex(script(id), ran("exec-1", "ls"), script_ended(id, "failed", failure))
    before = load(*parent)
    assert load(codex(session="fork")[0], *parent) == before
    assert len(before) == 2


def test_gemini_clis_last_copy_of_a_message_wins_in_either_kind_of_file(load):
    messages = [
        gemini("a", "success", {"output": "Output: (empty)\nExit Code: 1"}),
        gemini("b", "cancelled", {"error": "[Operation Cancelled] Reason: User denied execution."}),
        gemini("c", "cancelled", {"error": "[Operation Cancelled] Reason: Operation cancelled"}),
        gemini("d", "error", {"error": "Ask later"}, "get", displayName="get (wiki MCP Server)"),
    ]
    waiting = [gemini(id, "executing", {}) for id in "az"]
    load(GEMINI, *waiting, *messages, {"$rewindTo": "a"}, {"$set": {"messages": messages[:1]}})
    calls = {call.tool_call_id[-1]: call for call in load(GEMINI | {"messages": messages})}
    assert {id: call.outcome for id, call in calls.items()} == {
        "a": "error",
        "b": "denied",
        "c": "cancelled",
        "d": "error",
    }
    assert (calls["d"].mcp_server, calls["d"].model) == ("wiki", "flash")


@pytest.mark.parametrize("id", [None, "call_0", "call_TheSameRandomTextEveryTime"])
def test_a_log_of_requests_counts_each_call_once(id, load):
    requests = [{"model": "m", "messages": chat(*"abc"[:length], id=id)} for length in range(4)]
    assert [call.output_preview for call in load(*requests)] == ["a", "b", "c"]
    assert len(load(*chat("a", "b", "c", id=id))) == 3


def test_conversations_whose_calls_are_only_numbered_stay_apart(load):
    calls = load([chat("a", id="call_0", prompt=prompt) for prompt in ("one", "two")])
    assert len({call.conversation_id for call in calls}) == 2


def test_anthropics_messages_are_judged_against_the_tools_on_offer(load):
    tools = [{"name": "Read", "input_schema": {"properties": {"n": {"maximum": 0}}}}]
    lines = claude(("a", "Read", flagged("no")), ("b", "Read", DONE), ("c", "Reed", DONE))
    calls = load({"tools": tools, "messages": [line["message"] for line in lines[1:]]})
    assert [call.outcome for call in calls] == ["error", "invalid_args", "unknown_tool"]


SAMPLES = [
    claude(("a", "Bash", DONE)),
    codex(ask("a"), answer("a", "done")),
    [GEMINI, gemini("a", "success", {"output": "done"})],
    [chat("done")],
]
MARKED = claude(("a", "Bash", DONE), cwd="/a/b", toolDenialKind="", toolUseResult={"task": {}})
RICHER_SAMPLES = [
    [*MARKED, notice("b1", "failed", "exit code 2")],
    codex(script("s"), ran("exec-1", "ls", process_id="7"), script_ended("s")),
    codex(ask("m"), served("m", "done"), answer("m", "done")),
    codex(script("s", "tools.a()"), script_ended("s", "failed", "Script error:\nno")),
    [{"messages": chat("done", id="call_0"), "response": {"output": [{"call_id": ""}]}}],
]


def test_no_prompt_or_reply_is_stored_and_the_service_can_be_named(store, tmp_path, cli):
    paths = [write(tmp_path / f"{number}.jsonl", lines) for number, lines in enumerate(SAMPLES)]
    assert cli("import", *map(str, paths), "--service", "mine")[0] == 0
    assert [call.service for call in stored(store)] == ["mine"] * 4
    assert "Zebulon" not in repr(stored(store))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=3,
)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def nothing_stored(_store):
    """Stand in for a session, since opening a database would take most of the test's time."""
    return nullcontext(
        SimpleNamespace(
            imported_files=dict, forgotten_at=str, query=lambda *_: [], save_imported_files=len
        )
    )


@settings(max_examples=150, phases=[Phase.generate])
@given(st.sampled_from(SAMPLES + RICHER_SAMPLES), JSON, st.data())
def test_a_field_of_any_other_type_is_no_crash(tmp_path, monkeypatch, sample, odd, data):
    monkeypatch.setattr("tooltrace._intake.importing._store_transcripts", lambda *_, **__: None)
    monkeypatch.setattr("tooltrace._store.local.store.LocalStore.session", nothing_stored)
    lines = json.loads(json.dumps(sample))
    holder, key = data.draw(st.sampled_from(list(places_in(lines))))
    holder[key] = odd
    write(tmp_path / "in/odd.jsonl", lines)
    assert import_files(local_store(tmp_path / "store"), [str(tmp_path / "in")]).calls <= 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"trace": {"steps": []}}', "not in a format .* Langfuse.* Claude Code"),
        ('{"result": "done"}', "not in a format"),
        ("Dear diary", "not JSON. It reads OTLP JSON"),
        ("\ufeffid,service,release,tool\n1,shop,,find\n", "CSV table. From the board, export JSON"),
    ],
)
def test_a_file_that_is_not_understood_is_never_taken_for_empty(text, cause, store, tmp_path, cli):
    (path := tmp_path / "folder/file.json").parent.mkdir()
    path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        import_files(local_store(store), [str(path)])
    code, _, err = cli("import", str(path.parent))
    assert (code, "none of the 1 file" in err) == (2, True)


def test_an_unrelated_file_is_still_refused_once_its_folder_was_imported(store, tmp_path):
    write(tmp_path / "in/a.jsonl", claude(("a", "Read", DONE)))
    other = write(tmp_path / "in/other.json", [{"result": "done"}])
    for _ in range(2):
        assert import_files(local_store(store), [str(other.parent)]).passed_over_files == 1
    with pytest.raises(InputError, match="not in a format"):
        import_files(local_store(store), [str(other)])
