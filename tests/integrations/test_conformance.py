"""Every framework in every situation gives what docs/frameworks.md says."""

import socket

import pytest

import tooltrace
from support.catalogue import offered, turns
from support.conformance import Conformance
from support.frameworks import DRIVERS, OverMCP
from support.situations import (
    SITUATIONS,
    USUAL,
    bad_arguments,
    own_side,
    raised,
    success,
)


@pytest.fixture(params=["instrument", "explicit", "both"])
def form(request):
    return request.param


@pytest.fixture(params=DRIVERS)
def name(request):
    return request.param


@pytest.fixture
def driver(name, form, outputs, request):
    """The frameworks' own spans are on in the last form."""
    if form != "explicit":
        tooltrace.instrument()
    provider = request.getfixturevalue("host_traces") if form == "both" else None
    return DRIVERS[name](explicit=form != "instrument", provider=provider)


class TestEveryFramework(Conformance):
    drivers = DRIVERS


def test_the_table_has_a_row_for_each_situation_and_no_other():
    assert set(USUAL) == set(SITUATIONS)


def test_a_record_says_what_was_asked_and_answered_and_by_whom(driver, outputs):
    success(driver)
    (record,) = own_side(outputs)
    assert (record.tool, record.arguments) == ("find", '{"order":7}')
    assert (record.output_preview, record.output_chars) == ("shipped", 7)
    assert (record.schema_hash is None) == (type(driver).__name__ == "MCPClient")
    if not isinstance(driver, OverMCP):
        assert (record.conversation_id, record.agent) == ("chat", "clerk")
        assert record.run_id
        assert record.tool_call_id
        assert record.model == "scripted-1"
    else:
        assert record.mcp_server == "shop"
        assert record.mcp_client == ("fastmcp" if "Fast" in type(driver).__name__ else "mcp")
    assert (record.host, record.duration_inferred) == (socket.gethostname(), False)
    assert record.output_tokens == 1


@pytest.mark.parametrize("play", [success, raised, bad_arguments])
@pytest.mark.parametrize("name", ["Pydantic AI", "MCP SDK server", "FastMCP server"])
def test_a_frameworks_own_span_is_added_to_and_lasts_as_long(
    play, name, form, outputs, host_traces
):
    if form != "explicit":
        tooltrace.instrument()
    play(DRIVERS[name](explicit=form != "instrument", provider=host_traces))
    record = outputs.one()
    (span,) = [
        s for s in outputs.spans() if s.attributes.get("gen_ai.operation.name") == "execute_tool"
    ]
    assert span.instrumentation_scope.name != "tooltrace"
    assert span.end_time - span.start_time == round(record.duration_seconds * 1e9)


@pytest.mark.parametrize("name", ["LangChain", "OpenAI Agents", "Pydantic AI"])
@pytest.mark.parametrize("form", ["explicit", "both"])
def test_each_turn_records_its_tools_with_no_sdk_underneath(driver, store):
    success(driver)
    assert offered(store) == {"find": 2}
    assert turns(store) == [("chat", "clerk", "scripted-1")] * 2
