"""Whole programs: import order, and a server on stdio."""

import asyncio
import re
import signal
import subprocess
import sys

import fastmcp
import httpx
import mcp
import pytest
from fastmcp.client.transports import StdioTransport

import tooltrace
from support.processes import free_port, run_python, running, wait_for

ONE_CALL_EACH = """
import asyncio, sys
import tooltrace.testing

def find(order: int):
    return "shipped"

def with_pydantic_ai():
    from pydantic_ai import Agent
    agent = Agent("test", tools=[find])
    return lambda: agent.run("hello")

def with_agents():
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call
    steps = [[function_call("find", {"order": 7}, call_id="c")], [assistant_message("done")]]
    agent = Agent("clerk", model=ScriptedModel(steps), tools=[function_tool(find)])
    return lambda: Runner.run(agent, "hello", run_config=RunConfig(tracing_disabled=True))

def with_mcp():
    from mcp.server import MCPServer
    server = MCPServer("shop")
    server.add_tool(find)
    return lambda: server.call_tool("find", {"order": 7})

def with_fastmcp():
    from fastmcp import FastMCP
    server = FastMCP("shop", tools=[find])
    return lambda: server.call_tool("find", {"order": 7})

def count(play):
    with tooltrace.testing.capture() as records:
        asyncio.run(play())
    return len(records)

BUILDERS = [with_pydantic_ai, with_agents, with_mcp, with_fastmcp]
"""


def test_frameworks_imported_later_are_recorded_and_none_is_imported_for_them():
    done = run_python(
        ONE_CALL_EACH
        + """
import tooltrace.auto
unused = {build.__name__.removeprefix("with_") for build in BUILDERS} | {"langchain_core"}
for build in BUILDERS:
    assert not unused & sys.modules.keys(), unused & sys.modules.keys()
    if build is with_pydantic_ai:
        import tooltrace.integrations.pydantic_ai  # Ours may be what imports the framework.
    print(count(build()))
    unused.remove(build.__name__.removeprefix("with_"))
"""
    )
    assert done.stdout.split() == ["1"] * 4
    assert "tooltrace" not in done.stderr


def test_what_was_built_and_connected_earlier_is_recorded():
    done = run_python(
        ONE_CALL_EACH
        + """
import mcp.server
plays = [build() for build in BUILDERS]

async def instrument_while_connected():
    server = mcp.server.MCPServer("shop")
    server.add_tool(find)
    async with mcp.Client(server, mode="legacy") as client:
        tooltrace.instrument()
        await client.call_tool("find", {"order": 7})

print(count(instrument_while_connected), *map(count, plays))
"""
    )
    assert done.stdout.split() == ["2", "1", "1", "1", "1"]
    assert "tooltrace" not in done.stderr


def test_a_programs_own_modules_of_the_same_names_are_left_alone(tmp_path):
    for name in ("agents", "mcp"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    done = run_python("import tooltrace.auto, agents, mcp; print(agents.MINE)", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("True\n", "")


SERVER = """
import os, signal
import tooltrace.auto
from {} as Server

server = Server("shop")

@server.tool()
def find(order: int) -> str:
    return {{7: "shipped"}}[order]

@server.tool()
def crash() -> str:
    os.kill(os.getpid(), signal.SIGKILL)

server.run()
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs a POSIX system")
@pytest.mark.parametrize("library", ["mcp.server import MCPServer", "fastmcp import FastMCP"])
def test_a_stdio_servers_calls_reach_the_readers_and_nothing_reaches_stdout(
    library, store, tmp_path
):
    port = free_port()
    script, wire = tmp_path / "server.py", tmp_path / "stdout"
    script.write_text(SERVER.format(library))
    # The setting is bad on purpose, so that there is a warning to misplace.
    env = {"TOOLTRACE_STORE": str(store), "TOOLTRACE_METRICS_PORT": "many"}
    env["TOOLTRACE_CONFIG"] = "off"
    endpoint = f"http://127.0.0.1:{port}"
    env |= {"TOOLTRACE_OTLP_ENDPOINT": endpoint, "FASTMCP_CHECK_FOR_UPDATES": "off"}
    command = ["-c", '"$0" "$1" | tee "$2"', sys.executable, str(script), str(wire)]
    transport = StdioTransport("sh", command, env, keep_alive=False, log_file=tmp_path / "stderr")

    async def use():
        async with fastmcp.Client(transport) as client:
            for order in (7, 8):
                await client.call_tool("find", {"order": order}, raise_on_error=False)
            with pytest.raises(mcp.MCPError):
                await client.call_tool("crash")

    serve = [sys.executable, "-m", "tooltrace", "serve", "--port", port]
    with running(*serve, stdout=subprocess.DEVNULL):
        wait_for(lambda: scrape(port))
        tooltrace.configure(service="agent", otlp_endpoint=endpoint)
        tooltrace.instrument()
        asyncio.run(use())
        assert tooltrace.flush(30)
        counted = r'tooltrace_calls_total\{outcome="(ok|error)",service="shop",tool="find"\} 1\.0'
        wait_for(lambda: len(re.findall(counted, scrape(port))) == 2)

    for line in wire.read_text().splitlines():
        mcp.types.jsonrpc_message_adapter.validate_json(line)
    assert "tooltrace: " in (tmp_path / "stderr").read_text()
    calls = tooltrace.read(store).calls()
    assert [(c.tool, c.outcome, c.error_type) for c in calls if c.service == "shop"] == [
        ("find", "ok", None),
        ("find", "error", "KeyError"),
        ("crash", "error", "process_died"),
    ]
    assert [c.outcome for c in calls if c.service == "agent"] == ["ok", "error", "error"]
    sent, served = ([c.trace_id for c in calls if c.service == side] for side in ("agent", "shop"))
    assert sent == served
    assert len(set(sent)) == 3


def scrape(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/metrics").text
    except httpx.ConnectError:
        return ""
