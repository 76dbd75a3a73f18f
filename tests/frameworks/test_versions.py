"""The installed versions are covered, and another is warned of only when the program uses it."""

import asyncio
from importlib import import_module

import pytest

import tooltrace
from support import agent_frameworks, older_mcp
from support.situations import success
from tooltrace.integrations._frameworks import FRAMEWORKS, installed_version
from tooltrace.integrations._hook_check import missing_hooks

DRIVERS = agent_frameworks.DRIVERS | older_mcp.DRIVERS
MODULES = {
    "Google ADK": "_agents.google_adk",
    "CrewAI": "_agents.crewai",
    "LlamaIndex": "_agents.llama_index",
    "Strands": "_agents.strands",
    "Claude Agent SDK": "_agents.claude_agent_sdk",
    "MCP SDK 1 server": "mcp",
    "FastMCP 2 server": "fastmcp",
    "MCP SDK 1 client": "mcp._client_hooks",
}


def lose_a_function(module):
    hooks = import_module(f"tooltrace.integrations.{module}")._hooks
    hooks.rely_on("builtins:renamed_in_another_version")
    hooks.attach()


def test_the_older_mcp_libraries_are_those_that_the_table_names():
    for framework in FRAMEWORKS:
        if framework.distribution in ("mcp", "fastmcp"):
            installed = tuple(map(int, installed_version(framework.distribution).split(".")[:2]))
            major, minor = map(int, framework.tested[0].split("."))
            assert (major, minor) <= installed < (major + 1, 0)


def test_doctors_check_finds_every_hook_in_the_installed_versions(monkeypatch):
    # doctor allows its time for each framework, and this imports them all at once.
    monkeypatch.setattr("tooltrace.integrations._hook_check._TIMEOUT_SECONDS", None)
    assert missing_hooks([row for row in FRAMEWORKS if installed_version(row.distribution)]) == []


@pytest.mark.parametrize("name", MODULES)
def test_the_warning_comes_once_and_only_with_use(name, warnings_logged):
    tooltrace.instrument()
    lose_a_function(MODULES[name])
    assert warnings_logged == []
    for _ in range(2):
        success(DRIVERS[name]())
    (warning,) = warnings_logged
    assert "is not fully covered" in warning
    assert "upgrade tooltrace" in warning


def test_a_client_hears_nothing_about_servers(warnings_logged):
    from anyio import create_memory_object_stream
    from mcp import ClientSession

    async def connect():
        sending, receiving = create_memory_object_stream()
        async with ClientSession(receiving, sending):
            pass

    tooltrace.instrument()
    lose_a_function("mcp")
    asyncio.run(connect())
    assert warnings_logged == []
    success(DRIVERS["MCP SDK 1 server"]())
    assert len(warnings_logged) == 1
