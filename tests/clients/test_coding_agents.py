"""What the real coding agents write imports as what their script did, and as what the proxy saw."""

import json
import uuid

import pytest

from support.coding_agents import ClaudeCode, Codex, CodexWithScripts, GeminiCLI
from support.otlp import stored
from support.processes import run_cli

FAILING = "echo no such target; exit 3"
# A success, a failed command, a good and a failed MCP call, a timeout and an invented name.
OUTCOMES = ["ok", "error", "ok", "error", "timeout", "unknown_tool"]


def calls(shell, key, order_tool, hanging):
    commands = [(shell, {key: "echo Error: only a word"}), (shell, {key: FAILING})]
    return [*commands, (order_tool, {"id": 1}), (order_tool, {"id": 7}), hanging, ("invented", {})]


def directly(name, arguments):
    space, _, name = name.rpartition("__")
    call = {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}", "name": name}
    return call | {"arguments": json.dumps(arguments), "namespace": space or None}


def in_a_script(name, arguments):
    call = {"type": "custom_tool_call", "call_id": f"call_{uuid.uuid4().hex}", "name": "exec"}
    waiting = '// @exec: {"yield_time_ms": 120000}'
    return call | {"input": f"{waiting}\ntext(await tools.{name}({json.dumps(arguments)}))"}


ORDER = "mcp__shop__get_order"
SLEEP = {"command": "sleep 600"}
# Codex lets a command run on, so its timeout is an MCP call's.
CODEX = calls("exec_command", "cmd", ORDER, (ORDER, {"id": 0}))
SCRIPTS = {
    CodexWithScripts: CODEX,
    GeminiCLI: calls(
        "run_shell_command", "command", "mcp_shop_get_order", ("run_shell_command", SLEEP)
    ),
    Codex: CODEX,
    ClaudeCode: calls("Bash", "command", ORDER, ("Bash", SLEEP | {"timeout": 1000})),
}
SPOKEN = {Codex: directly, CodexWithScripts: in_a_script}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("client", SCRIPTS, ids=lambda client: client.__name__)
def test_the_import_agrees_with_the_script_and_the_proxy(client, store, tmp_path, monkeypatch):
    agent, script = client(tmp_path, store), SCRIPTS[client]
    speak = SPOKEN.get(client, lambda *call: call)
    agent.run(*([speak(*call)] for call in script))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(agent.home))

    assert run_cli("import", "--store", tmp_path / "alone").stderr == ""
    imported = stored(tmp_path / "alone")
    assert [(call.tool, call.outcome) for call in imported] == [
        (name, outcome) for (name, _), outcome in zip(script, OUTCOMES, strict=True)
    ]
    assert {call.attributes["project"] for call in imported} == {"shop"}
    assert imported[0].attributes["command"] == "echo"
    assert imported[1].error_message == "Exit code 3: no such target"

    told, proxied = [call for call in imported if call.mcp_server == "shop"], stored(store)
    assert [call.arguments for call in told] == [call.arguments for call in proxied]
    # The proxy cannot know why a client gave up on the call that hangs.
    assert [(call.outcome, call.error_message) for call in told[:2]] == [
        (call.outcome, call.error_message) for call in proxied[:2]
    ]

    run_cli("import")
    together = stored(store)
    if client is GeminiCLI:  # It sends its servers no id for a call.
        assert len(together) == len(imported) + len(proxied)
    else:
        assert [call.outcome for call in together] == OUTCOMES
        assert [call.tool for call in together[2:4]] == ["get_order"] * 2
        assert len({call.conversation_id for call in together}) == 1
