"""On mcp 1 and FastMCP 2 too, one call is one record on each side."""

import asyncio
import sys
from collections import Counter
from contextlib import suppress

import fastmcp
import pytest
from crewai.mcp import MCPServerStdio
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp import StdioServerParameters, stdio_client, types
from mcp.server import Server
from mcp.shared.memory import create_connected_server_and_client_session as connect
from strands.tools.mcp import MCPClient

import tooltrace
from support.agent_frameworks import CrewAI, GoogleADK, Strands
from support.catalogue import offered
from support.older_mcp import sdk_server

FIVE_CALLS = [
    ("find", {"order": 7}),
    ("find", {"order": 8}),
    ("find", {"order": 9}),
    ("find", {"order": "seven"}),
    ("locate", {"order": 7}),
]
STDIO_SERVER = """
import tooltrace.auto
from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="CRITICAL")

@server.tool()
def find(order: int) -> str:
    "Find an order."
    return {7: "shipped"}[order]

server.run()
"""


@pytest.fixture(autouse=True)
def instrumented(outputs):
    tooltrace.instrument()


def find(order: int):
    """Find an order."""
    return {7: "shipped", 8: "packed"}[order]


def fastmcp_server(functions):
    return fastmcp.FastMCP("shop", tools=functions)


def low_level_server(functions):
    server, (function,) = Server("shop"), functions
    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}

    @server.list_tools()
    async def list_tools():
        return [types.Tool(name="find", inputSchema=schema)]

    @server.call_tool()
    async def call_tool(name, arguments):
        if name != "find":
            raise ValueError(f"Unknown tool: {name}")
        return [types.TextContent(type="text", text=function(**arguments))]

    return server


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server, low_level_server])
def test_five_calls_in_one_process_are_five_on_each_side(serve, is_traced, outputs):
    server = serve([tooltrace.traced(find) if is_traced else find])

    async def send():
        async with fastmcp.Client(server) if serve is fastmcp_server else connect(server) as client:
            for call in FIVE_CALLS:
                await getattr(client, "call_tool_mcp", client.call_tool)(*call)

    asyncio.run(send())
    outcomes = ["ok", "ok", "error", "invalid_args", "unknown_tool"]
    assert [(record.service, record.outcome) for record in outputs.records()] == [
        (service, outcome) for outcome in outcomes for service in ("test", "shop")
    ]


def test_a_mounted_fastmcp_server_counts_once(outputs):
    outer = fastmcp.FastMCP("mall")
    outer.mount(fastmcp_server([tooltrace.traced(find)]), prefix="shop")

    async def send():
        async with fastmcp.Client(outer) as client:
            await client.call_tool("shop_find", {"order": 7})

    asyncio.run(send())
    assert [(r.service, r.tool, r.outcome) for r in outputs.records()] == [
        ("test", "shop_find", "ok"),
        ("mall", "shop_find", "ok"),
    ]


def test_a_tool_of_langchain_mcp_adapters_counts_once_on_each_side(outputs):
    async def send():
        async with connect(sdk_server([find])) as session:
            (tool,) = await load_mcp_tools(session)
            await tool.ainvoke({"order": 7})

    asyncio.run(send())
    assert [(r.service, r.outcome) for r in outputs.records()] == [("test", "ok"), ("shop", "ok")]


def through_adk(program, *calls):
    connection = StdioConnectionParams(server_params=StdioServerParameters(**program), timeout=120)
    GoogleADK().run([], *calls, ready=[McpToolset(connection_params=connection)])


def through_strands(program, *calls):
    with MCPClient(lambda: stdio_client(StdioServerParameters(**program))) as client:
        Strands().run([], *calls, ready=client.list_tools_sync())


def through_crewai(program, *calls):
    driver = CrewAI()
    agent = driver.agent([])
    (tool,) = agent.get_mcp_tools([MCPServerStdio(**program)])
    tool.name = "shop_find"
    driver.run([], *[(tool.name, arguments) for _, arguments in calls], ready=[tool])


@pytest.mark.parametrize("through", [through_adk, through_strands, through_crewai])
def test_an_agents_tool_on_a_stdio_server_counts_once_on_each_side(through, store):
    env = {"TOOLTRACE_STORE": str(store), "TOOLTRACE_CONFIG": "off"}
    program = {"command": sys.executable, "args": ["-c", STDIO_SERVER], "env": env}
    through(program, ("find", {"order": 7}), ("find", {"order": 9}))
    assert Counter((call.service, call.outcome) for call in tooltrace.read().calls()) == {
        (service, outcome): 1 for service in ("test", "shop") for outcome in ("ok", "error")
    }


@pytest.mark.parametrize(
    "make", [sdk_server, lambda tools: fastmcp.FastMCP("shop", tools=tools)], ids=["sdk", "fastmcp"]
)
def test_a_server_records_the_id_that_a_coding_agent_has_for_the_call(make, outputs):
    async def main():
        async with fastmcp.Client(make([find])) as client:
            await client.call_tool("find", {"order": 7}, meta={"claudecode/toolUseId": "toolu_7"})

    asyncio.run(main())
    assert outputs.records()[1].tool_call_id == "toolu_7"


@pytest.mark.parametrize(
    "make", [sdk_server, lambda tools: fastmcp.FastMCP("shop", tools=tools)], ids=["sdk", "fastmcp"]
)
def test_each_side_records_a_listing_once(make, store):
    async def main():
        async with fastmcp.Client(make([find])) as client:
            await client.list_tools()

    asyncio.run(main())
    assert offered(store) == {"find": 2}


@pytest.mark.parametrize("is_fetched", [False, True])
def test_both_sides_follow_a_task_of_the_sdk(is_fetched, outputs):
    server = Server("shop")
    server.experimental.enable_tasks()

    async def work(task):
        raise OSError("disk full")

    @server.call_tool()
    async def call_tool(name, arguments):
        return await server.request_context.experimental.run_task(work)

    async def main():
        async with connect(server) as client:
            id = (await client.experimental.call_tool_as_task("export", {})).task.taskId
            while (await client.experimental.get_task(id)).status != "failed":
                await asyncio.sleep(0.01)
            with suppress(Exception):
                if is_fetched:
                    await client.experimental.get_task_result(id, types.CallToolResult)

    asyncio.run(main())
    assert [(r.outcome, r.error_message) for r in outputs.records()] == [("error", "disk full")] * 2


@pytest.mark.parametrize(
    ("decorate", "error_type"), [(tooltrace.traced, "OSError"), (lambda f: f, "returned_error")]
)
def test_a_task_of_fastmcp_has_one_record_on_each_side(decorate, error_type, outputs):
    server = fastmcp.FastMCP("shop")

    @server.tool(task=True)
    @decorate
    async def export():
        raise OSError("disk full")

    async def main():
        async with fastmcp.Client(server) as client:
            await (await client.call_tool("export", task=True, raise_on_error=False)).result()

    with suppress(fastmcp.exceptions.ToolError):
        asyncio.run(main())
    assert sorted(r.error_type for r in outputs.records()) == [error_type, "returned_error"]
