"""Each framework here gives, in every situation, what docs/frameworks.md says."""

import pytest

import tooltrace
from support import agent_frameworks, older_mcp
from support.conformance import Conformance
from support.situations import own_side, success

DRIVERS = agent_frameworks.DRIVERS | older_mcp.DRIVERS


@pytest.fixture(params=DRIVERS)
def name(request):
    return request.param


@pytest.fixture(params=["own spans off", "own spans on"])
def driver(name, outputs, request, warnings_logged):
    tooltrace.instrument()
    has_spans = request.param == "own spans on"
    provider = request.getfixturevalue("host_traces") if has_spans else None
    yield DRIVERS[name](explicit=has_spans, provider=provider)
    assert not [message for message in warnings_logged if "not fully covered" in message]


class TestEveryFramework(Conformance):
    drivers = DRIVERS


def test_a_record_says_what_was_asked_and_answered_and_by_whom(name, driver, outputs):
    success(driver)
    (record,) = own_side(outputs)
    assert record.tool == ("mcp__shop__find" if name == "Claude Agent SDK" else "find")
    assert record.arguments == '{"order":7}'
    assert (record.output_preview, record.output_chars) == ("shipped", 7)
    assert (record.schema_hash is None) == name.endswith("client")
    assert (record.duration_inferred, record.cache_hit) == (False, None)
    if name in older_mcp.DRIVERS:
        assert (record.mcp_server, record.mcp_client) == ("shop", "mcp")
        return
    conversation = None if name == "CrewAI" else getattr(driver, "conversation_id", "chat")
    assert (record.conversation_id, record.model) == (conversation, "scripted-1")
    assert record.agent == (None if name == "Claude Agent SDK" else "clerk")
    assert record.run_id
    assert record.tool_call_id
