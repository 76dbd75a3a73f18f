"""What must hold on every LangChain that the extra allows, 0.3 included."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

import tooltrace
from support.agents import HELLO, agent, ask
from support.tools import THREAD, echo, failing
from tooltrace import ToolRegistry


def test_an_agent_s_calls_are_one_record_each(invoke, outputs, warnings_logged):
    @tool
    @tooltrace.traced(category="shop")
    def find(order: int) -> str:
        """Find an order."""
        return "Error: no such order"

    together = [ask("echo", id="1", text="a"), ask("echo", id="2", text="b")]
    later = (ask("find", id="3", order=1), ask("find", id="4", order="x"), ask("shout", id="5"))
    invoke(agent([echo, find], together, *later), HELLO, THREAD)
    calls = {record.tool_call_id: record for record in outputs.records()}
    assert {key: call.outcome for key, call in calls.items()} == {
        "1": "ok",
        "2": "ok",
        "3": "error",
        "4": "invalid_args",
        "5": "unknown_tool",
    }
    assert (calls["2"].arguments, calls["3"].category) == ('{"text":"b"}', "shop")
    assert calls["4"].retry_of == calls["3"].id
    assert {call.conversation_id for call in calls.values()} == {"thread-1"}
    assert warnings_logged == []


def test_a_tool_that_is_invoked_alone_keeps_its_call_id(invoke, outputs):
    invoke(echo, ask("echo", id="call-1", text="a"))
    assert outputs.one().tool_call_id == "call-1"


def test_a_retried_tool_is_one_record(invoke, outputs):
    retried = failing(2).with_retry(wait_exponential_jitter=False)
    assert invoke(retried, ask("fetch")).content == "page"
    assert (outputs.one().outcome, outputs.one().attempts) == ("ok", 3)


@pytest.mark.parametrize(("risk", "outcome"), [("read", "ok"), ("irreversible", "denied")])
def test_the_registry_s_rules_hold_inside_an_agent(invoke, outputs, risk, outcome):
    registry = ToolRegistry()
    registry.register(echo, risk=risk)
    answer = invoke(agent(registry.to_langchain(), ask("echo", text="a")))["messages"][-1]
    assert isinstance(answer, AIMessage)
    assert outputs.outcomes() == [("echo", outcome)]
