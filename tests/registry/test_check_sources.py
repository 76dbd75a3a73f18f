"""`check` takes its tools from a JSON file or an MCP server, as well as from Python."""

import asyncio
import json
import sys

import fastmcp
import pytest
from click.testing import CliRunner
from langchain.mcp import MCPAdapter

from tooltrace._cli.check import command
from tooltrace._errors import InputError
from tooltrace._registry.targets import definitions_of
from tooltrace._rules.checks.problems import find_problems
from tooltrace._services.mcp import listing

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOL = {"name": "get_order", "description": "Look up where a parcel is."}
OPENAI, MCP = TOOL | {"parameters": SCHEMA}, TOOL | {"inputSchema": SCHEMA}
# It speaks the 2025-11-25 protocol, and lists the pages in its argument.
SERVER = """
import json, sys
pages = json.loads(sys.argv[1])
for asked in map(json.loads, sys.stdin):
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if asked["method"] == "initialize":
        about = {"name": "shop", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}
        reply = {"result": result}
    elif asked["method"] == "tools/list":
        reply = {"result": pages[int(asked.get("params", {}).get("cursor", 0))]}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def check(*arguments):
    done = CliRunner().invoke(command, ["--json", *map(str, arguments)], catch_exceptions=False)
    return [(found["tool"], found["code"]) for found in json.loads(done.stdout)["findings"]]


@pytest.fixture
def saved(tmp_path):
    def save(document):
        (path := tmp_path / "tools.json").write_text(json.dumps(document, indent=2), "utf-8-sig")
        return path

    return save


def server(*pages):
    return "--", sys.executable, "-c", SERVER, json.dumps(pages)


@pytest.mark.parametrize(
    "document",
    [
        OPENAI,
        [TOOL | {"input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
        {"model": "m", "tools": [{"type": "function", "function": OPENAI}]},
        {"tools": [{"type": "namespace", "name": "shop", "tools": [OPENAI]}]},
        {"tools": [{"functionDeclarations": [OPENAI]}]},
        {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        {"format": 1, "tools": {"get_order": {"description": "Find it.", "parameters": SCHEMA}}},
    ],
)
def test_a_file_in_any_providers_form_is_checked(document, saved):
    assert check(saved(document)) == [("get_order", "undescribed-parameter")]


@pytest.mark.parametrize(
    ("document", "cause"),
    [([], "no tools"), ({"tools": []}, "no tools"), ([7], "needs a name"), ({}, "needs a name")],
)
def test_a_file_without_tools_is_refused(document, cause, saved):
    with pytest.raises(InputError, match=rf"tools\.json: .*{cause}"):
        check(saved(document))


def test_mcp_tools_may_have_the_names_and_hints_of_their_protocol(saved):
    def tool(name, **hints):
        description = f"Reads table{len(name)} of database{len(name)}."
        return {"name": name, "description": description, "inputSchema": {}, "annotations": hints}

    tools = [tool("get-sum"), tool("admin.listUsers"), tool("get order"), tool("send")]
    tools.append(tool("create_directory", idempotentHint=True))
    assert check(saved(tools)) == [("get order", "invalid-name"), ("send", "no-idempotency-key")]


def test_an_mcp_tool_that_langchain_adapts_keeps_its_naming_style():
    shop = fastmcp.FastMCP("shop")
    shop.tool(lambda: "shipped", name="get-order", description=TOOL["description"])

    async def adapted():
        async with MCPAdapter(fastmcp.Client(shop)) as adapter:
            return await adapter.list_tools()

    assert list(find_problems(definitions_of(asyncio.run(adapted())))) == []


def test_every_page_of_a_servers_list_is_checked():
    bare = {"name": "get-sum", "inputSchema": {"type": "object"}}
    found = check(*server({"tools": [MCP], "nextCursor": "1"}, {"tools": [bare]}))
    assert found == [("get-sum", "missing-description"), ("get_order", "undescribed-parameter")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "give one of"),
        (("tools.json", "--", "server"), "give one of"),
        (("absent.json",), "cannot read absent.json"),
        (("--",), "give the server's command"),
        (("--", "https://127.0.0.1/mcp"), "npx -y mcp-remote"),
        (("--", "absent"), "cannot list the tools of absent: No such file"),
        (("--", sys.executable, "-c", "pass"), "cannot list the tools of"),
        (server({"tools": [MCP], "nextCursor": "0"}), "its list does not end"),
    ],
)
def test_a_mistake_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        check(*arguments)


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(listing, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(InputError, match="no answer within"):
        check("--", sys.executable, "-c", "import sys; sys.stdin.read()")
