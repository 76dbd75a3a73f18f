"""Calls stay true in a graph that hangs, outlives its caller or rewrites its results."""

import asyncio
import subprocess
import sys
import textwrap

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from prometheus_client import generate_latest

import tooltrace
from support.agents import HELLO, ScriptedModel, agent, ask
from support.processes import running, wait_for
from support.tools import echo
from tooltrace._rules.masking.tokens import estimate_tokens
from tooltrace._store import open_store

FIVE_AT_ONCE = """
    import asyncio, sys, time, tooltrace.auto
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    @tool
    def work(how: str):
        "Work."
        time.sleep(60 if how == "hang" else 0)
        return "Error: nope" if how == "return" else {}[how]

    asked = [("work", "hang"), ("work", "raise"), ("work", "return"), ("work", 5), ("wrok", "")]
    calls = [{"name": name, "args": {"how": how}, "id": f"c{how}"} for name, how in asked]
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([work], handle_tool_errors=True))
    graph = graph.set_entry_point("tools").compile()
    state = {"messages": [AIMessage("", tool_calls=calls)]}
    asyncio.run(graph.ainvoke(state)) if sys.argv[1] == "async" else graph.invoke(state)
"""


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_hung_call_takes_none_of_its_siblings_with_it(store, way):
    def outcomes_written():
        return sum(path.read_bytes().count(b'"outcome"') for path in store.glob("journal/*"))

    def running_calls():
        with open_store(store).session() as session:
            return [call.started.tool_call_id for call in session.running()]

    command = (sys.executable, "-c", textwrap.dedent(FIVE_AT_ONCE), way)
    with running(*command, stderr=subprocess.PIPE) as program:
        # Reading the store deletes finished segments, so their lines are counted before any read.
        wait_for(lambda: outcomes_written() == 4)
        wait_for(lambda: running_calls() == ["chang"])
        program.kill()
        assert program.stderr.read() == b""
    assert {c.tool_call_id: (c.outcome, c.error_type) for c in tooltrace.read().calls()} == {
        "chang": ("error", "process_died"),
        "craise": ("error", "KeyError"),
        "creturn": ("error", "returned_error"),
        "c5": ("invalid_args", "ValidationError"),
        "c": ("unknown_tool", "returned_error"),
    }


def test_a_held_call_runs_again_with_its_next_attempt(invoke, outputs, store):
    seen = []

    def look():
        with open_store(store).session() as session:
            in_store = [call.attempts for call in session.running()]
        seen.append((in_store, outputs.total("tooltrace_calls_in_flight")))

    @tool
    def flaky():
        """Fail once."""
        look()
        return "done" if len(seen) > 1 else "Error: busy"

    @wrap_tool_call
    def twice(request, run):
        run(request)
        look()
        return run(request)

    agent([flaky], ask("flaky"), middleware=[twice]).invoke(HELLO)
    assert seen == [([1], 1), ([], 0), ([2], 1)]
    assert (outputs.one().outcome, outputs.one().attempts) == ("ok", 2)


@pytest.mark.parametrize("first_by", ["thread_id", "conversation"])
def test_a_worker_that_a_tool_started_serves_other_conversations(outputs, first_by):
    tooltrace.instrument()
    jobs, workers = asyncio.Queue(), []

    async def serve():
        while thread := await jobs.get():
            config = {"configurable": {"thread_id": thread}}
            await agent([echo], ask("echo", text=thread)).ainvoke(HELLO, config)

    @tool
    async def start():
        """Start the worker."""
        workers.append(asyncio.create_task(serve()))
        return "started"

    async def main():
        with tooltrace.conversation("alice" if first_by == "conversation" else None, user="alice"):
            config = {"configurable": {"thread_id": "alice"}} if first_by == "thread_id" else {}
            await agent([start], ask("start")).ainvoke(HELLO, config)
        for thread in ("bob", "carol", None):
            jobs.put_nowait(thread)
        await workers[0]

    asyncio.run(main())
    records = outputs.records()
    assert [(r.conversation_id, r.parent_id, r.attributes) for r in records] == [
        ("alice", None, {"user": "alice"}),
        ("bob", None, {}),
        ("carol", None, {}),
    ]
    assert len({record.run_id for record in records}) == 3


class Offering(ScriptedModel):
    """Sends its tools with each request, as real models do."""

    def bind_tools(self, tools, **options):
        return self.bind(tools=[{"function": {"name": tool.name}} for tool in tools])


@pytest.mark.parametrize("is_in_a_graph", [True, False])
def test_invented_names_with_malformed_arguments_are_one_row(invoke, outputs, is_in_a_graph):
    names = [*(f"invented_{number}" for number in range(500)), "echo"]
    reply = AIMessage("", invalid_tool_calls=[{"name": n, "args": "{", "id": n} for n in names])
    if is_in_a_graph:
        invoke(agent([echo], reply))
    else:
        invoke(Offering(turns=[reply]).bind_tools([echo]), "hello")
    assert [r.outcome for r in outputs.records()] == ["unknown_tool"] * 500 + ["invalid_args"]
    assert {row.tool: row.calls for row in tooltrace.read().health()} == {
        "echo": 1,
        "_unknown": 500,
    }
    assert generate_latest(outputs.registry).count(b"\n") < 400


def test_an_offloaded_result_costs_the_tokens_of_what_the_model_got(invoke, outputs):
    @tool
    def dump():
        """Return a great deal."""
        return "".join(f"row {number}: nothing to report\n" for number in range(4000))

    state = invoke(create_deep_agent(ScriptedModel(turns=[ask("dump")]), [dump]))
    (shown,) = [message.text for message in state["messages"] if isinstance(message, ToolMessage)]
    record = outputs.one()
    assert record.output_chars == len(dump.func()) > 100_000 > 2_000 > len(shown)
    assert record.output_tokens == estimate_tokens(shown)
