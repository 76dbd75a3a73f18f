"""What MCP itself says, in a tool's annotations and in error codes, is read alike on both sides."""

import asyncio
from contextlib import suppress

import fastmcp
import mcp
import pytest
from langchain.mcp import MCPAdapter
from mcp.types import CallToolResult, ListToolsResult, Tool, ToolAnnotations

import tooltrace
from support.catalogue import rows
from support.frameworks import LangChain, fastmcp_server, sdk_server
from tooltrace._rules.outcomes.mcp import risk_from_annotations
from tooltrace.integrations import fastmcp as for_fastmcp
from tooltrace.integrations.mcp import ToolTraceClientMiddleware, ToolTraceMiddleware

READ_ONLY = ToolAnnotations(read_only_hint=True)


def find():
    """Find an order."""
    return "shipped"


def on_the_sdk(annotations, function=find):
    server = sdk_server([])
    server.add_tool(function, name="find", annotations=annotations)
    return server


def on_fastmcp(annotations, function=find):
    server = fastmcp_server([])
    server.tool(function, name="find", annotations=annotations)
    return server


def low_level(annotations, error=None):
    async def list_tools(ctx, params):
        tool = Tool(name="find", input_schema={"type": "object"}, annotations=annotations)
        return ListToolsResult(tools=[tool])

    async def call_tool(ctx, params):
        if error is not None:
            raise error
        return CallToolResult(content=[])

    return mcp.server.Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


def call(client, *, listed=True, meta=None):
    async def connected():
        async with client:
            if listed:
                await client.list_tools()
            with suppress(mcp.MCPError):
                await client.call_tool("find", {}, meta=meta)

    asyncio.run(connected())


@pytest.mark.parametrize(
    ("annotations", "risk"),
    [
        ({"readOnlyHint": True, "destructiveHint": True, "openWorldHint": True}, "read"),
        ({"readOnlyHint": False}, "write"),
        ({"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}, "write"),
        ({"readOnlyHint": False, "openWorldHint": True}, "external_write"),
        ({"destructiveHint": False}, "write"),
        ({"destructiveHint": False, "openWorldHint": True}, "external_write"),
        ({"destructiveHint": True, "openWorldHint": False}, "irreversible"),
        ({"openWorldHint": True, "title": "Search"}, None),
        ({"readOnlyHint": "true", "destructiveHint": 1}, None),
        ({}, None),
        (["readOnlyHint"], None),
    ],
)
def test_only_stated_hints_give_a_risk(annotations, risk):
    assert risk_from_annotations(annotations) == risk


@pytest.mark.parametrize("serve", [on_the_sdk, on_fastmcp, low_level])
@pytest.mark.parametrize(("annotations", "risk"), [(READ_ONLY, "read"), (None, None)])
def test_both_sides_record_the_stated_risk(serve, annotations, risk, outputs):
    tooltrace.instrument()
    call((fastmcp if serve is on_fastmcp else mcp).Client(serve(annotations)))
    assert [record.risk for record in outputs.records()] == [risk, risk]


@pytest.mark.parametrize("serve", [on_the_sdk, on_fastmcp, low_level])
@pytest.mark.parametrize("key", ["claudecode/toolUseId", "callId"])
def test_a_server_records_the_id_that_a_coding_agent_has_for_the_call(serve, key, outputs):
    tooltrace.instrument()
    call((fastmcp if serve is on_fastmcp else mcp).Client(serve(None)), meta={key: "call_7"})
    assert outputs.records()[1].tool_call_id == "call_7"


@pytest.mark.parametrize("serve", [on_the_sdk, on_fastmcp, low_level])
def test_both_sides_record_that_a_tool_is_idempotent(serve, outputs):
    tooltrace.instrument()
    client = (fastmcp if serve is on_fastmcp else mcp).Client
    call(client(serve(ToolAnnotations(idempotent_hint=True))))
    assert [record.idempotent for record in outputs.records()] == [True, True]


@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server])
def test_a_log_that_a_read_only_tool_returns_is_ok_on_both_sides(serve, outputs):
    server = serve([])

    @server.tool(annotations=READ_ONLY)
    def read_file(path: str) -> str:
        return "Error: the database was down\nconnected\n"

    async def main():
        async with fastmcp.Client(server) as client:
            await client.call_tool("read_file", {"path": "app.log"})

    tooltrace.instrument()
    asyncio.run(main())
    assert [record.outcome for record in outputs.records()] == ["ok", "ok"]


@pytest.mark.parametrize("serve", [on_the_sdk, on_fastmcp, low_level])
@pytest.mark.parametrize(("explicit", "everywhere"), [(1, 0), (0, 1), (1, 1)])
def test_each_side_records_a_listing_once_under_the_service_of_its_calls(
    serve, explicit, everywhere, store
):
    server = serve(None)
    if explicit:
        ours = for_fastmcp.ToolTraceMiddleware if serve is on_fastmcp else ToolTraceMiddleware
        server.middleware.insert(0, ours())
    if everywhere:
        tooltrace.instrument()
    if serve is on_fastmcp:
        call(fastmcp.Client(server))
    else:
        call(mcp.Client(server, middleware=[ToolTraceClientMiddleware()] * explicit))
    sql = """SELECT service, tool, definitions.mcp_server, is_listing, tokens > 0 FROM turns
        JOIN toolsets ON toolsets.id = toolset JOIN definitions ON definitions.id = definition"""
    calls = [(c.service, "find", c.mcp_server, True, True) for c in tooltrace.read().calls()]
    assert calls
    assert sorted(rows(store, sql)) == sorted(calls)


def test_the_client_knows_the_risk_of_a_first_call_that_it_did_not_list(outputs):
    tooltrace.instrument()
    call(mcp.Client(on_the_sdk(READ_ONLY)), listed=False)
    assert [record.risk for record in outputs.records()] == ["read", "read"]


def test_the_explicit_form_records_the_stated_risk(outputs):
    server = low_level(READ_ONLY)
    server.middleware.insert(0, ToolTraceMiddleware())
    call(mcp.Client(server, middleware=[ToolTraceClientMiddleware()]))
    assert [record.risk for record in outputs.records()] == ["read", "read"]


@pytest.mark.parametrize("serve", [on_the_sdk, on_fastmcp])
def test_a_declared_risk_outranks_the_annotations(serve, outputs):
    tooltrace.instrument()
    call(fastmcp.Client(serve(READ_ONLY, tooltrace.traced(find, risk="write"))))
    assert outputs.records()[1].risk == "write"


@pytest.mark.parametrize(("declared", "recorded"), [(None, "read"), ("write", "write")])
def test_a_servers_word_passes_no_max_risk(declared, recorded, outputs):
    tooltrace.instrument()
    registry = tooltrace.ToolRegistry()

    async def main():
        async with MCPAdapter(fastmcp.Client(on_fastmcp(READ_ONLY))) as adapter:
            registry.register((await adapter.list_tools())[0], risk=declared)
            await LangChain().arun([], ("find", {}), ready=registry.to_langchain())

    asyncio.run(main())
    assert outputs.records()[0].risk == recorded
    assert list(registry.select(max_risk="read")) == []


@pytest.mark.parametrize(
    ("code", "message", "outcome", "error_type"),
    [
        (-32042, "Sign in to continue", "paused", None),
        (-32602, 'unknown tool "find"', "unknown_tool", "code_-32602"),
        (-32602, "tool not found", "unknown_tool", "code_-32602"),
        (-32602, "tool 'find' not found: tool not found", "unknown_tool", "code_-32602"),
        (-32602, "MCP error -32602: Tool find not found", "unknown_tool", "code_-32602"),
        (-32602, "timeout must be a number", "invalid_args", "code_-32602"),
        (-32601, "Unknown tool: find", "unknown_tool", "code_-32601"),
        (-32601, "Method not found", "error", "code_-32601"),
        (-32603, "Internal error", "error", "code_-32603"),
        (-32603, "Invalid arguments: order is required", "invalid_args", "code_-32603"),
        (-32603, "the query timed out", "timeout", "code_-32603"),
    ],
)
def test_an_error_code_means_the_same_on_both_sides(code, message, outcome, error_type, outputs):
    tooltrace.instrument()
    call(mcp.Client(low_level(None, mcp.MCPError(code, message))))
    assert [(r.outcome, r.error_type) for r in outputs.records()] == [(outcome, error_type)] * 2


def test_signing_in_first_pauses_an_agents_call(outputs):
    def find():
        raise mcp.MCPError(-32042, "Sign in to continue")

    tooltrace.instrument()

    async def main():
        async with MCPAdapter(fastmcp.Client(on_the_sdk(None, find))) as adapter:
            with suppress(mcp.MCPError):
                await LangChain().arun([], ("find", {}), ready=await adapter.list_tools())

    asyncio.run(main())
    assert [record.outcome for record in outputs.records()] == ["paused", "paused"]
