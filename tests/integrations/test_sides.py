"""One call over MCP is one record on each side, and one trace."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import agents.mcp
import fastmcp
import mcp
import pytest
import uvicorn
from fastmcp.server import create_proxy
from langchain.mcp import MCPAdapter
from mcp.client._memory import InMemoryTransport
from mcp.types import INVALID_PARAMS, InputRequiredResult
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from pydantic_ai.mcp import MCPToolset

import tooltrace
from support.frameworks import LangChain, OpenAIAgents, PydanticAI, fastmcp_server, sdk_server
from support.otlp import stored
from support.processes import free_port
from tooltrace._intake.destination import local_store
from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import spans_in_protobuf
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._store.local.linking import store_calls


@pytest.fixture(autouse=True)
def instrumented():
    tooltrace.instrument()


def find(order: int):
    """Find an order."""
    return {7: "shipped"}[order]


def sides(outputs):
    return [(record.service, record.tool, record.outcome) for record in outputs.records()]


def call(client, name="find", **arguments):
    async def connected():
        async with client:
            options = {"raise_on_error": False} if isinstance(client, fastmcp.Client) else {}
            return await client.call_tool(name, arguments, **options)

    return asyncio.run(connected())


async def through_langchain(server, *orders):
    async with MCPAdapter(fastmcp.Client(server)) as adapter:
        (tool,) = await adapter.list_tools()
        tool.name = "shop_find"
        await LangChain().arun([], *[(tool.name, {"order": o}) for o in orders], ready=[tool])


class InProcess(agents.mcp.MCPServerStdio):
    def __init__(self, server):
        super().__init__({"command": "unused"}, name="shop")
        self.served = server

    def create_streams(self):
        return InMemoryTransport(getattr(self.served, "_mcp_server", self.served))


async def through_openai_agents(server, *orders):
    async with InProcess(server) as connection:
        await OpenAIAgents().arun(
            [],
            *[("mcp_shop__find", {"order": order}) for order in orders],
            mcp_servers=[connection],
            mcp_config={"include_server_in_tool_names": True},
        )


async def through_pydantic_ai(server, *orders, name="shop_find", **driver):
    toolset = MCPToolset(fastmcp.Client(server)).renamed({name: "find"})
    calls = [(name, {"order": order}) for order in orders]
    await PydanticAI(**driver).arun([], *calls, toolsets=[toolset])


@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server])
@pytest.mark.parametrize("through", [through_langchain, through_openai_agents, through_pydantic_ai])
def test_an_agents_mcp_tool_counts_once_on_each_side(through, serve, outputs, host_traces):
    asyncio.run(through(serve([find]), 8, 7))
    failed, failed_there, repeated, repeated_there = records = outputs.records()
    assert [(r.service, r.outcome, r.attempts) for r in records] == [
        ("test", "error", 1),
        ("shop", "error", 1),
        ("test", "ok", 1),
        ("shop", "ok", 1),
    ]
    assert failed.tool.endswith("_find")
    assert (failed_there.tool, failed_there.error_type) == ("find", "KeyError")
    assert (repeated.retry_of, repeated.output_preview) == (failed.id, "shipped")
    assert (failed.trace_id, repeated.trace_id) == (failed_there.trace_id, repeated_there.trace_id)


@pytest.mark.parametrize("through", [through_langchain, through_openai_agents, through_pydantic_ai])
def test_bad_arguments_for_an_agents_mcp_tool_are_bad_on_both_sides(through, outputs):
    asyncio.run(through(sdk_server([find]), "seven"))
    found = [(record.outcome, record.invalid_fields) for record in outputs.records()]
    assert found == [("invalid_args", ("order",))] * 2


def received(folder, exports):
    """Return the calls that `serve` and `import` make of these lists of spans."""
    for spans in exports:
        calls = convert_spans(
            spans_in_protobuf(encode_spans(spans).SerializeToString()), Sanitizer(folder)
        )
        with local_store(folder).session() as session:
            store_calls(session, calls.calls)
    return stored(folder)


@pytest.mark.parametrize(
    "through",
    [through_langchain, through_openai_agents, partial(through_pydantic_ai, name="lookup")],
)
def test_a_renamed_mcp_tools_spans_count_once_however_they_are_batched(
    through, outputs, host_traces, tmp_path
):
    asyncio.run(through(fastmcp_server([find]), 8, 7))
    recorded = sorted(record.id for record in outputs.records())
    spans = [span for span in outputs.spans() if "gen_ai.tool.name" in span.attributes]
    for name, exports in {"together": [outputs.spans()], "apart": [[s] for s in spans]}.items():
        assert sorted(call.id for call in received(tmp_path / name, exports)) == recorded


def test_a_prefixed_mcp_tools_spans_count_once_in_the_explicit_form(outputs, host_traces, tmp_path):
    tooltrace.uninstrument()
    tooltrace.configure(service=host_traces.resource.attributes["service.name"])
    asyncio.run(through_pydantic_ai(fastmcp_server([find]), 8, 7, explicit=True))
    sent = [span for span in outputs.spans() if span.kind.name != "SERVER"]
    assert sum("gen_ai.tool.name" in span.attributes for span in sent) == 4
    calls = received(tmp_path / "received", [sent])
    assert sorted(call.id for call in calls) == sorted(record.id for record in outputs.records())


def test_a_second_round_is_the_same_call_to_the_agent(outputs):
    answers = [InputRequiredResult(request_state="asked"), "shipped"]

    def find(order: int):
        return answers.pop(0)

    asyncio.run(through_pydantic_ai(sdk_server([find]), 7))
    found = [(record.service, record.outcome, record.attempts) for record in outputs.records()]
    assert found == [("test", "ok", 1), ("shop", "paused", 1), ("shop", "ok", 1)]


def test_a_tool_that_uses_mcp_tools_is_a_call_of_its_own(outputs):
    async def find_any(first: int):
        """Find one of two orders."""
        async with mcp.Client(sdk_server([find])) as client:
            await client.call_tool("find", {"order": first})
            return (await client.call_tool("find", {"order": 7})).content[0].text

    PydanticAI().run([find_any], ("find_any", {"first": 8}))
    here = [side[1:] for side in sides(outputs) if side[0] == "test"]
    assert here == [("find_any", "ok"), ("find", "error"), ("find", "ok")]


def test_the_fastmcp_client_shares_its_span(outputs, host_traces):
    call(fastmcp.Client(fastmcp_server([find])), order=7)
    assert sides(outputs) == [("test", "find", "ok"), ("shop", "find", "ok")]
    spans = [s for s in outputs.spans() if "gen_ai.operation.name" in s.attributes]
    assert sorted(span.kind.name for span in spans) == ["CLIENT", "SERVER"]


@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server])
@pytest.mark.parametrize("name", [None, "test"])
def test_a_server_in_the_callers_process_never_takes_its_service(serve, name, outputs):
    call(fastmcp.Client(serve([find], name=name)), order=7)
    assert sides(outputs) == [("test", "find", "ok"), ("test-server", "find", "ok")]


@asynccontextmanager
async def over_http(server):
    port = free_port()
    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), port=port, log_config=None))
    serving = asyncio.create_task(web.serve())
    while not web.started:
        await asyncio.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        web.should_exit = True
        await serving


def test_the_sides_stay_apart_over_http_in_one_process(outputs, host_traces):
    async def twice():
        async with over_http(sdk_server([find])) as url, mcp.Client(url) as client:
            for _ in range(2):
                await client.call_tool("find", {"order": 8})

    asyncio.run(twice())
    assert sides(outputs) == [("test", "find", "error"), ("shop", "find", "error")] * 2
    sent, served, sent_again, served_again = outputs.records()
    assert (sent_again.retry_of, served_again.retry_of) == (sent.id, served.id)
    assert sent.trace_id == served.trace_id


def test_a_mounted_server_counts_once_and_keeps_its_secrets(outputs):
    @tooltrace.traced(capture_content=False)
    def unlock(pin: str):
        return "open"

    front = fastmcp_server([], name="front")
    front.mount(fastmcp_server([unlock]), namespace="door")
    call(fastmcp.Client(front), "door_unlock", pin="tulip-4821")
    assert sides(outputs) == [("test", "door_unlock", "ok"), ("front", "door_unlock", "ok")]
    assert outputs.records()[1].arguments is None


def test_a_proxy_counts_once(outputs):
    proxy = create_proxy(fastmcp.Client(fastmcp_server([find])), name="gateway")
    call(fastmcp.Client(proxy), order=8)
    assert sides(outputs) == [(side, "find", "error") for side in ("test", "gateway", "shop")]


@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server])
def test_a_tool_that_calls_another_on_its_server_gives_a_record_each(serve, outputs, host_traces):
    async def find_seventh():
        await server.call_tool("find", {"order": 7})
        return "found"

    server = serve([find, find_seventh])
    asyncio.run(server.call_tool("find_seventh", {}))
    outer, inner = outputs.records()
    assert sides(outputs) == [("test", "find_seventh", "ok"), ("test", "find", "ok")]
    assert inner.parent_id == outer.id


@pytest.mark.parametrize("serve", [sdk_server, fastmcp_server])
def test_a_nested_calls_mistake_is_an_error_of_the_tool_that_made_it(serve, outputs):
    async def find_seventh():
        await server.call_tool("find", {"order": "seven"})

    server = serve([find, find_seventh])
    call(fastmcp.Client(server), "find_seventh")
    assert [side[1:] for side in sides(outputs) if side[0] == "shop"] == [
        ("find_seventh", "error"),
        ("find", "invalid_args"),
    ]


@pytest.mark.parametrize(
    ("message", "outcome"),
    [("Tool find not found", "unknown_tool"), ("order must be a number", "invalid_args")],
)
def test_a_low_level_servers_protocol_errors_are_told_apart(message, outcome, outputs):
    async def refuse(ctx, params):
        raise mcp.MCPError(INVALID_PARAMS, message)

    with pytest.RaisesGroup(mcp.MCPError, flatten_subgroups=True, allow_unwrapped=True):
        call(mcp.Client(mcp.server.Server("shop", on_call_tool=refuse)))
    assert sides(outputs) == [("test", "find", outcome), ("shop", "find", outcome)]


def test_a_clients_time_limit_is_its_timeout_and_the_servers_cancellation(outputs):
    async def hang():
        await asyncio.sleep(60)

    async def impatient():
        async with mcp.Client(sdk_server([hang])) as client:
            with pytest.raises(mcp.MCPError):
                await client.call_tool("hang", read_timeout_seconds=0.2)

    asyncio.run(impatient())
    assert sides(outputs) == [("test", "hang", "timeout"), ("shop", "hang", "cancelled")]


def test_a_call_that_the_fastmcp_client_cannot_send_is_an_error(outputs):
    unconnected = fastmcp.Client(fastmcp_server([find]))
    with pytest.raises(RuntimeError, match="not connected"):
        asyncio.run(unconnected.call_tool("find", {"order": 7}))
    assert sides(outputs) == [("test", "find", "error")]


def test_the_clients_response_cache_stays_on():
    listings = []

    async def list_tools(ctx, params):
        listings.append(params)
        return mcp.types.ListToolsResult(tools=[], ttl_ms=60_000, cache_scope="public")

    async def list_twice():
        async with mcp.Client(mcp.server.Server("shop", on_list_tools=list_tools)) as client:
            await client.list_tools()
            await client.list_tools()

    asyncio.run(list_twice())
    assert len(listings) == 1


@pytest.mark.parametrize(("path", "outcome"), [("log", "ok"), ("missing", "error")])
def test_error_if_on_an_agents_mcp_tool_replaces_the_rules_and_not_the_flag(outputs, path, outcome):
    def read_file(path: str):
        return {"log": "Error: disk full"}[path]

    async def main():
        async with MCPAdapter(fastmcp.Client(fastmcp_server([read_file]))) as adapter:
            tools = tooltrace.traced(await adapter.list_tools(), error_if=lambda result: False)
            await LangChain().arun([], ("read_file", {"path": path}), ready=tools)

    asyncio.run(main())
    (record,) = [record for record in outputs.records() if record.service == "test"]
    assert (record.outcome, record.mcp_server, record.model) == (outcome, "shop", "scripted-1")
