"""The real frameworks' result objects are opened, and their error flag is believed."""

import asyncio
import json

import fastmcp
import pytest
from fastmcp.tools import ToolResult
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from mcp.types import CallToolResult, TextContent

from tooltrace._rules.outcomes import (
    SUCCESS,
    judge_flagged,
    judge_result,
    unwrap,
)


def message(text, failed):
    return ToolMessage(text, tool_call_id="1", status="error" if failed else "success")


def mcp_result(text, failed):
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=failed)


ENVELOPES = [
    message,
    mcp_result,
    lambda text, failed: message([{"type": "text", "text": text}], failed),
    lambda text, failed: [message(text, failed)],
    lambda text, failed: Command(update={"messages": [message(text, failed)]}),
    lambda text, failed: [Command(update={"history": message(text, failed)})],
    lambda text, failed: ToolResult(text, is_error=failed),
]


@pytest.mark.parametrize("wrap", ENVELOPES)
def test_a_flag_is_never_ok_and_the_text_chooses_the_outcome(wrap):
    assert unwrap(wrap("all good", True)).is_flagged
    assert unwrap(wrap("all good", True)).content == "all good"
    expected = ("error", "error_flag", "returned_error", "all good", (), False, None)
    assert judge_flagged(wrap("all good", True)) == expected
    assert judge_flagged(wrap("Exit code 0", True)).outcome == "error"
    assert judge_flagged(wrap("the upstream read timed out", True)).outcome == "timeout"
    assert judge_flagged(wrap("Tool 'f' not found", True)).outcome == "unknown_tool"
    assert judge_flagged(wrap("Tool call limit exceeded.", True)).outcome == "denied"


@pytest.mark.parametrize("wrap", ENVELOPES)
def test_an_unset_flag_decides_nothing(wrap):
    assert not unwrap(wrap("Error: no", False)).is_flagged
    assert judge_result(wrap('{"error": "gone"}', False))[:3] == ("error", "error_field", "gone")
    assert judge_result(wrap("all good", False)) is SUCCESS


@pytest.mark.parametrize(
    "relay",
    [
        str,
        repr,
        lambda result: result.model_dump_json(by_alias=True),
        lambda result: str(result.model_dump(by_alias=True)),
        lambda result: json.dumps({"server": "a", "result": result.model_dump(by_alias=True)}),
    ],
)
def test_a_proxy_does_not_hide_a_failure(relay):
    assert judge_result(mcp_result(relay(mcp_result("sorry", True)), False)).message == "sorry"
    assert judge_result(mcp_result(relay(mcp_result("Error: x", False)), False)).outcome == "error"
    assert judge_result(mcp_result(relay(mcp_result("fine", False)), False)) is SUCCESS


def test_an_old_failure_in_a_handed_off_history_is_not_this_calls():
    call = AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "2"}])
    history = [message("Error: old", True), call]
    for messages in (history, [*history, message("handed off", False)]):
        assert not unwrap(Command(update={"messages": messages})).is_flagged
        assert judge_result(Command(update={"messages": messages})) is SUCCESS


def test_other_values_are_their_own_content():
    for value in ([{"type": "text", "text": "a", "author": "b"}], {"content": []}, [], Command()):
        assert unwrap(value).content is value


def test_langgraphs_own_messages_are_understood():
    @tool
    def book(seats: int, timeout: int, password: str) -> str:
        """Book."""

    graph = StateGraph(MessagesState).add_node("tools", ToolNode([book])).add_edge(START, "tools")
    calls = [
        {"name": "book", "args": {"seats": "many", "password": "hunter2"}, "id": "1"},
        {"name": "invented", "args": {}, "id": "2"},
    ]
    state = graph.compile().invoke({"messages": [AIMessage("", tool_calls=calls)]})
    bad, unknown = map(judge_flagged, state["messages"][1:])
    assert (bad.outcome, bad.invalid_fields) == ("invalid_args", ("seats", "timeout"))
    assert "hunter2" not in bad.message
    assert unknown.outcome == "unknown_tool"


def test_an_mcp_servers_own_messages_are_understood():
    server = fastmcp.FastMCP()

    @server.tool
    def book(seats: list[int]) -> str:
        raise KeyError("id")

    async def call(name, **arguments):
        async with fastmcp.Client(server) as client:
            result = await client.call_tool(name, arguments, raise_on_error=False)
        assert unwrap(result).is_flagged
        return judge_flagged(result)

    bad = asyncio.run(call("book", seats=["hunter2"]))
    assert (bad.outcome, bad.invalid_fields) == ("invalid_args", ("seats",))
    assert "hunter2" not in bad.message
    assert asyncio.run(call("invented")).outcome == "unknown_tool"
    assert asyncio.run(call("book", seats=[1])).outcome == "error"
