"""`tooltrace import` of coding agents' transcripts, lists of messages, and folders of them."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tooltrace
from support.otlp import stored
from support.processes import outside_data, run_cli
from tooltrace._errors import InputError
from tooltrace._intake import staging
from tooltrace._intake.destination import local_store
from tooltrace._intake.importing import import_files

PROMPT = "Tell Zebulon my plans"


def at(second):
    return f"2026-03-01T12:{second // 60:02}:{second % 60:02}.000Z"


def claude(*calls, session="s1", **extra):
    """Each call is an id, a name and a result's block, or None if it has no result yet."""

    def line(second, role, content, **message):
        said = {"role": role, "content": content, **message}
        about = {"parentUuid": None, "sessionId": session, "version": "2.1.0", **extra}
        return about | {"type": role, "timestamp": at(second), "message": said}

    lines = [{"type": "a kind from the future"}, line(0, "user", PROMPT)]
    for number, (id, name, result) in enumerate(calls):
        use = {"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": {"n": number}}
        said = [{"type": "text", "text": PROMPT}, use]
        lines.append(line(10 * number, "assistant", said, model="opus", id=f"msg_{id}"))
        if result is not None:
            block = {"type": "tool_result", "tool_use_id": f"toolu_{id}", **result}
            lines.append(line(10 * number + 3, "user", [block]))
    return lines


def flagged(text):
    return {"content": text, "is_error": True}


DONE = {"content": "done"}


def codex(*items, session="s1"):
    meta = {"id": session, "cli_version": "0.9"}
    lines = [("session_meta", meta), ("turn_context", {"model": "gpt"})]
    lines += [("response_item", {"type": "message", "role": "user", "content": PROMPT})]
    lines += [item if isinstance(item, tuple) else ("response_item", item) for item in items]
    return [
        {"timestamp": at(2 * number), "type": kind, "payload": payload}
        for number, (kind, payload) in enumerate(lines)
    ]


def ask(id, name="shell", **more):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}", **more}


def answer(id, output):
    return {"type": "function_call_output", "call_id": id, "output": output}


def gemini(id, status, response, name="run_shell_command", **more):
    result = [{"functionResponse": {"id": id, "name": name, "response": response}}]
    call = {"id": f"{name}__{id}", "name": name, "args": {}, "status": status, "result": result}
    message = {"id": id, "type": "gemini", "timestamp": at(1), "model": "flash", "content": PROMPT}
    return message | {"toolCalls": [call | more]}


GEMINI = {"sessionId": "s1", "projectHash": "abc"}


def chat(*results, id=None, prompt=PROMPT):
    messages = [{"role": "user", "content": prompt}]
    for number, result in enumerate(results):
        call_id = id or f"call_{number:024}"
        call = {"id": call_id, "function": {"name": "find", "arguments": '{"order": 7}'}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    return messages


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), "utf-8")
    return path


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


def test_calls_that_a_person_stopped_do_not_make_a_tool_look_hung(store, tmp_path):
    stopped = flagged("[Request interrupted by user for tool use]")
    calls = [(n, "Bash", stopped if n % 2 else DONE) for n in range(40)]
    import_files(local_store(store), [str(write(tmp_path / "a.jsonl", claude(*calls)))])
    [row] = tooltrace.read().health(since="all")
    assert (row.status, tooltrace.read().findings(since="all")) == ("healthy", [])


def test_a_folder_of_sessions_with_all_that_gathers_in_one(store, tmp_path):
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
    done = run_cli("import", folder)
    assert "Imported 3 new calls, and skipped 3" in done.stdout
    assert "1 call with no result" in done.stdout
    assert "Passed over 4 empty or unrelated files" in done.stdout
    [complaint] = done.stderr.splitlines()
    assert "bad.jsonl, line 5: not valid JSON" in complaint
    assert {call.tool: call.agent for call in stored(store)} == {
        "Read": None,
        "Grep": "Explore",
        "Glob": "subagent",
    }
    write(session, claude(first, ("b", "Task", DONE)))
    assert "Imported 1 new call," in run_cli("import", folder).stdout
    assert "Nothing was imported" in run_cli("import", bad, expect=2).stderr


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
    sanitizer, terminal = os.openpty()
    command = (sys.executable, "-m", "tooltrace", "import", tmp_path / "projects")
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Reading files" in os.read(sanitizer, 10_000)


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


def test_no_prompt_or_reply_is_stored_and_the_service_can_be_named(store, tmp_path):
    paths = [write(tmp_path / f"{number}.jsonl", lines) for number, lines in enumerate(SAMPLES)]
    run_cli("import", *paths, "--service", "mine")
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


@settings(max_examples=150)
@given(st.sampled_from(SAMPLES), JSON, st.data())
def test_a_field_of_any_other_type_is_no_crash(tmp_path, monkeypatch, sample, odd, data):
    monkeypatch.setattr("tooltrace._intake.importing._store", lambda *_: None)
    lines = json.loads(json.dumps(sample))
    holder, key = data.draw(st.sampled_from(list(places_in(lines))))
    holder[key] = odd
    write(tmp_path / "in/odd.jsonl", lines)
    assert import_files(local_store(tmp_path / "store"), [str(tmp_path / "in")]).calls <= 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"trace": {"steps": []}}', "not in a format .* Langfuse.* Claude Code"),
        ('{"result": "done"}', "not in a format"),
        ("Dear diary", "not JSON. It reads OTLP JSON"),
        ("\ufeffid,service,release,tool\n1,shop,,find\n", "CSV table. From the board, export JSON"),
    ],
)
def test_a_file_that_is_not_understood_is_never_taken_for_empty(text, cause, store, tmp_path):
    (path := tmp_path / "folder/file.json").parent.mkdir()
    path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        import_files(local_store(store), [str(path)])
    assert "none of the 1 file" in run_cli("import", path.parent, expect=2).stderr
