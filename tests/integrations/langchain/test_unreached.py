"""Calls that never reach a tool are counted, once each, with no middleware of ours."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import tooltrace
from support.agents import HELLO, agent, ask
from support.processes import ROOT, run_python
from support.tools import THREAD, echo


def malformed(*valid):
    broken = {"name": "echo", "args": '{"text": ', "id": "broken", "error": None}
    return AIMessage("", tool_calls=list(valid), invalid_tool_calls=[broken])


def graph_of(node):
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()


def asked(*calls):
    return {"messages": [AIMessage("", tool_calls=list(calls))]}


def test_an_invented_name_is_kept_on_the_record(invoke, outputs):
    invoke(agent([echo], [ask("echo", text="a"), ask("shout", text="b")], ask("echo", text="c")))
    (unknown,) = [record for record in outputs.records() if record.outcome != "ok"]
    assert (unknown.tool, unknown.outcome) == ("shout", "unknown_tool")
    assert unknown.arguments == '{"text":"b"}'
    assert len(outputs.records()) == 3
    assert outputs.total("tooltrace_success_objective", tool="shout") == 0


def test_malformed_arguments_alone(invoke, outputs):
    invoke(agent([echo], malformed()))
    assert (outputs.one().outcome, outputs.one().arguments_complete) == ("invalid_args", False)


def test_a_renamed_function_keeps_its_privacy_in_a_call_that_never_reaches_it(invoke, outputs):
    @tool("echo")
    @tooltrace.traced(capture_content=False)
    def repeat(text: str) -> str:
        """Repeat a text."""

    invoke(agent([repeat], malformed()))
    assert (outputs.one().outcome, outputs.one().arguments) == ("invalid_args", None)


def test_malformed_arguments_are_not_retried_by_a_call_of_the_same_turn(invoke, outputs):
    invoke(agent([echo], malformed(ask("echo", text="a")), ask("echo", text="b")))
    assert [record.outcome for record in outputs.records()] == ["invalid_args", "ok", "ok"]
    assert not any(record.retry_of for record in outputs.records())


MODES = [{}]
if "interrupt_mode" in HumanInTheLoopMiddleware.__init__.__code__.co_varnames:
    MODES.append({"interrupt_mode": "per_call"})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("decision", "outcome"), [("reject", "denied"), ("approve", "ok")])
def test_a_persons_decision(invoke, outputs, mode, decision, outcome):
    review = HumanInTheLoopMiddleware({"echo": True}, **mode)
    risky = tooltrace.traced(echo, risk="irreversible")
    graph = agent([risky], ask("echo", text="a"), middleware=[review], checkpointer=InMemorySaver())
    invoke(graph, HELLO, THREAD)
    assert outputs.records() == []
    answer = {"type": decision} if mode else {"decisions": [{"type": decision}]}
    invoke(graph, Command(resume=answer), THREAD)
    record = outputs.one()
    assert (record.outcome, record.arguments) == (outcome, '{"text":"a"}')
    assert (record.conversation_id, record.risk) == ("thread-1", "irreversible")


def test_a_rejection_is_seen_by_the_process_that_resumes(tmp_path):
    program = """
        import os, pickle, sys, pathlib, tooltrace.auto
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.types import Command, interrupt
        from support.agents import HELLO, agent, ask
        from support.tools import THREAD, echo

        saved, saver = pathlib.Path(sys.argv[1]), InMemorySaver()
        options = dict(middleware=[HumanInTheLoopMiddleware({"echo": True})], checkpointer=saver)
        # Forking before any run gives two processes that share only the cost of the imports.
        if hasattr(os, "fork") and not saved.exists() and os.fork():
            assert os.wait()[1] == 0
        if saved.exists():
            thread, writes, blobs = pickle.loads(saved.read_bytes())
            saver.storage["thread-1"].update(thread)
            saver.writes.update(writes)
            saver.blobs.update(blobs)
            rejection = Command(resume={"decisions": [{"type": "reject"}]})
            agent([echo], **options).invoke(rejection, THREAD)
        else:
            agent([echo], ask("echo", text="a"), **options).invoke(HELLO, THREAD)
            state = dict(saver.storage["thread-1"]), dict(saver.writes), dict(saver.blobs)
            saved.write_bytes(pickle.dumps(state))
    """
    for _ in range(1 if hasattr(os, "fork") else 2):
        run_python(program, tmp_path / "saved", env={"PYTHONPATH": str(ROOT / "tests")})
    assert [(call.tool, call.outcome) for call in tooltrace.read().calls()] == [("echo", "denied")]


@pytest.mark.parametrize("behaviour", ["continue", "end", "error"])
def test_a_call_limit(invoke, outputs, behaviour):
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior=behaviour)
    graph = agent([echo], ask("echo", text="a"), ask("echo", text="b"), middleware=[limit])
    if behaviour == "error":
        with pytest.raises(Exception, match="limit"):
            invoke(graph)
    else:
        invoke(graph)
    assert outputs.outcomes() == [("echo", "ok"), ("echo", "denied")]
    assert outputs.records()[1].outcome_rule == "call_limit"


class Remembering(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        if request.tool_call["args"]["text"] == "known":
            return ToolMessage("remembered", tool_call_id=request.tool_call["id"])
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        answer = self.wrap_tool_call(request, handler)
        return answer if isinstance(answer, ToolMessage) else await answer


def test_middleware_that_answers_is_a_cache_hit(invoke, outputs):
    priced = tooltrace.traced(echo, cost=2)
    turns = ask("echo", text="known"), ask("echo", text="new")
    invoke(agent([priced], *turns, middleware=[Remembering()]))
    hit, ran = outputs.records()
    assert (hit.outcome, hit.cache_hit, hit.output_preview) == ("ok", True, "remembered")
    assert (hit.cost, ran.cost, ran.cache_hit) == (0, 2, False)


def test_a_tools_privacy_holds_for_calls_that_do_not_reach_it(invoke, outputs):
    private = tooltrace.traced(echo, capture_content=False)
    invoke(agent([private], ask("echo", text="known"), middleware=[Remembering()]))
    assert outputs.one().cache_hit
    assert '"known' not in outputs.everything()
    assert "remembered" not in outputs.everything()


def test_history_is_not_counted_again(invoke, outputs):
    turns = [ask("shout", id="same"), malformed(ask("echo", id="same", text="a")), AIMessage("ok")]
    graph = agent([echo], *turns, ask("echo", text="b"), checkpointer=InMemorySaver())
    for _ in range(4):
        invoke(graph, HELLO, THREAD)
    counted = sorted(record.outcome for record in outputs.records())
    assert counted == ["invalid_args", "ok", "ok", "unknown_tool"]


def test_structured_output_is_no_tool_call(invoke, outputs):
    class Answer(BaseModel):
        value: int

    state = invoke(agent([echo], ask("Answer", value=1), response_format=ToolStrategy(Answer)))
    assert state["structured_response"] == Answer(value=1)
    assert outputs.records() == []


def test_a_hand_built_tool_node_inside_a_subgraph(invoke, outputs):
    invoke(graph_of(graph_of(ToolNode([echo]))), asked(ask("echo", text="a"), ask("shout")), THREAD)
    assert sorted(outputs.outcomes()) == [("echo", "ok"), ("shout", "unknown_tool")]
    assert len({(record.conversation_id, record.run_id) for record in outputs.records()}) == 1


def dispatch(arguments):
    return tooltrace.ToolRegistry([echo.func]).dispatch("echo", arguments)["data"]


@pytest.mark.parametrize(
    "run_tool",
    [
        lambda args: echo.invoke(args),
        lambda args: tooltrace.traced(echo.func)(**args),
        str,
        dispatch,
    ],
    ids=["tool without id", "traced", "plain", "registry"],
)
def test_a_hand_written_node_counts_each_call_once(invoke, outputs, run_tool):
    def node(state):
        calls = state["messages"][-1].tool_calls
        answers = [ToolMessage(run_tool(call["args"]), tool_call_id=call["id"]) for call in calls]
        return {"messages": answers}

    calls = ask("echo", id="1", text="a"), ask("echo", id="2", text="b")
    invoke(graph_of(node), asked(*calls), THREAD)
    seen = [
        (r.tool_call_id, r.arguments, r.cache_hit, r.conversation_id) for r in outputs.records()
    ]
    assert seen == [
        ("1", '{"text":"a"}', None, "thread-1"),
        ("2", '{"text":"b"}', None, "thread-1"),
    ]


@pytest.mark.parametrize("is_function", [False, True])
def test_a_node_that_runs_tools_in_its_own_threads_counts_them_once(invoke, outputs, is_function):
    run = tooltrace.traced(echo.func) if is_function else echo.invoke

    def node(state):
        (call,) = state["messages"][-1].tool_calls
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(run, call["args"]["text"]).result()
        return {"messages": [ToolMessage(answer, tool_call_id=call["id"])]}

    invoke(graph_of(node), asked(ask("echo", text="a")))
    assert outputs.outcomes() == [("echo", "ok")]


def test_a_tasks_answer_that_is_replayed_after_a_pause_is_not_a_new_call(outputs):
    tooltrace.instrument()

    @task
    def run_tool(call):
        return echo.invoke(call)

    @entrypoint(checkpointer=InMemorySaver())
    def flow(state):
        answer = run_tool(state["messages"][-1].tool_calls[0]).result()
        interrupt("go on?")
        return {"messages": [answer]}

    flow.invoke(asked(ask("echo", text="a")), THREAD)
    flow.invoke(Command(resume="yes"), THREAD)
    assert outputs.outcomes() == [("echo", "ok")]


def test_a_later_namesake_does_not_undo_a_tools_privacy(invoke, outputs):
    private = tooltrace.traced(echo, capture_content=False)
    tooltrace.traced(echo)
    invoke(agent([private], ask("echo", text="known"), middleware=[Remembering()]))
    assert outputs.one().arguments is None
