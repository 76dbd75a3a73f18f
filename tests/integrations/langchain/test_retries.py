"""Automatic retries are attempts of one call, and the model's repeats are linked calls."""

import asyncio

import pytest
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy
from tenacity import retry, stop_after_attempt

import tooltrace
from support.agents import ScriptedModel, agent, ask, invoke_async
from support.tools import THREAD, both_ways, echo, failing

AT_ONCE = RetryPolicy(initial_interval=0.05, backoff_factor=1, jitter=False)


def retrying():
    return [ToolRetryMiddleware(max_retries=2, initial_delay=0.01, jitter=False)]


def failed_attempts(record):
    return [(event.error_type, event.message) for event in record.events]


def retried_node(node):
    graph = StateGraph(MessagesState).add_node("tools", node, retry_policy=AT_ONCE)
    return graph.add_edge(START, "tools").compile()


@pytest.mark.parametrize("mechanism", ["middleware", "with_retry", "sequence", "node policy"])
def test_fail_fail_succeed_is_one_call(invoke, outputs, mechanism):
    fetch = tooltrace.traced(failing(2), cost=1)
    if mechanism == "middleware":
        invoke(agent([fetch], ask("fetch"), middleware=retrying()))
    elif mechanism == "node policy":
        invoke(retried_node(lambda state: fetch.invoke({"url": "a"}) and None))
    else:
        runnable = fetch if mechanism == "with_retry" else RunnableLambda(dict) | fetch
        invoke(runnable.with_retry(wait_exponential_jitter=False), {"url": "a"})
    record = outputs.one()
    assert (record.outcome, record.attempts, record.cost, record.retry_of) == ("ok", 3, 3, None)
    assert failed_attempts(record) == [("ConnectionError", f"failure {n}") for n in (1, 2)]


def test_when_all_attempts_fail_the_real_cause_is_kept(invoke, outputs):
    invoke(agent([failing(9)], ask("fetch"), middleware=retrying()))
    record = outputs.one()
    assert (record.outcome, record.attempts, record.error_type) == ("error", 3, "ConnectionError")
    assert record.error_message == "failure 3"
    assert record.duration_seconds >= 0.03, "the waits between attempts are part of the call"


def test_a_rerun_sibling_shows_as_a_duplicate(invoke, outputs):
    def write(text: str):
        return "written"

    calls = [ask("write", text="a"), ask("fetch")]
    node = ToolNode([both_ways(write), failing(2)])
    invoke(retried_node(node), {"messages": [AIMessage("", tool_calls=calls)]}, THREAD)
    seen = sorted((r.tool, r.outcome, r.attempts, r.retry_of) for r in outputs.records())
    assert seen == [("fetch", "ok", 3, None)] + [("write", "ok", 1, None)] * 3


def test_retries_inside_and_outside_the_tool_add_up(invoke, outputs):
    body = failing(3).func
    fetch = tool(description="x")(tooltrace.traced(retry(stop=stop_after_attempt(2))(body)))
    invoke(agent([fetch], ask("fetch"), middleware=retrying()))
    assert (outputs.one().outcome, outputs.one().attempts) == ("ok", 4)


@pytest.mark.parametrize("again", [{"text": "Error: no"}, {"text": "corrected"}])
def test_the_models_repeat_call_is_linked(invoke, outputs, again):
    invoke(agent([echo], ask("echo", text="Error: no"), ask("echo", **again)))
    first, second = outputs.records()
    assert (first.retry_of, second.retry_of, second.attempts) == (None, first.id, 1)


def test_a_repeat_that_reuses_the_call_id_is_not_an_attempt(invoke, outputs):
    model = ScriptedModel(turns=[ask("echo", id="0", text="Error: no")] * 2)

    def loop(_):
        for _ in range(2):
            echo.invoke(model.invoke("hello").tool_calls[0])

    invoke(RunnableLambda(loop))
    first, second = outputs.records()
    assert (first.attempts, second.attempts, second.retry_of) == (1, 1, first.id)


def test_paging_after_success_is_no_retry(invoke, outputs):
    invoke(agent([echo], ask("echo", text="page"), ask("echo", text="page")))
    assert [(r.retry_of, r.attempts) for r in outputs.records()] == [(None, 1)] * 2


def test_calls_of_one_turn_never_retry_each_other(invoke, outputs):
    turn = [ask("echo", text="Error: no") for _ in range(3)]
    invoke(agent([echo], turn), config={"max_concurrency": 1})
    assert [(r.retry_of, r.attempts) for r in outputs.records()] == [(None, 1)] * 3


def test_two_conversations_may_reuse_a_call_id(invoke, outputs):
    for thread, text in [("a", "Error: no"), ("b", "fine")]:
        graph = agent([echo], ask("echo", id="0", text=text))
        invoke(graph, config={"configurable": {"thread_id": thread}})
    seen = [(r.conversation_id, r.outcome, r.attempts, r.retry_of) for r in outputs.records()]
    assert seen == [("a", "error", 1, None), ("b", "ok", 1, None)]


def test_a_deadline_in_middleware_is_one_call_that_timed_out(outputs):
    class Deadline(AgentMiddleware):
        async def awrap_tool_call(self, request, handler):
            running = asyncio.ensure_future(handler(request))
            await begun.get()
            return await asyncio.wait_for(running, 0.01)

    @tool
    async def hang() -> str:
        """Never answer."""
        begun.put_nowait(True)
        await asyncio.sleep(60)

    begun = asyncio.Queue()
    tooltrace.instrument()
    invoke_async(agent([hang], ask("hang"), middleware=[*retrying(), Deadline()]))
    assert (outputs.one().outcome, outputs.one().attempts) == ("timeout", 3)
