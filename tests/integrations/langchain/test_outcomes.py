"""Each way that a LangChain tool can end is recorded as what it was."""

import asyncio
import dataclasses
from typing import Annotated

import httpx
import pydantic
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import tooltrace
from support.agents import HELLO, agent, ask
from support.tools import THREAD, both_ways, echo, failing


class Reply(pydantic.BaseModel):
    ok: bool


@dataclasses.dataclass
class Process:
    returncode: int


RETURNED = [
    *[
        (text, "error", None)
        for text in [
            "Error: no such order",
            "ERROR - disk full",
            "Error (code 2): gone",
            "Execution failed: boom",
            "Failed to fetch the page",
            "File not found: a.txt",
            "failed",
            'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: no',
            "\n  ❌ Error: no",
            "<error>no such order</error>",
            "错误：文件不存在 a.txt",
            "错误: 无效",
            "创建工单失败：库存不足",
            "Exit code: 2\n" + "log\n" * 50_000,
            "log\n" * 50_000 + "Exit code: 1",
            '{"ok": false}',
        ]
    ],
    ("错误: 命令执行超时 (30秒)", "timeout", None),
    ("Tool call timed out.", "timeout", None),
    ("安全拒绝: 路径不在允许的目录内", "denied", None),
    ("Input validation error: 'city' is required", "invalid_args", None),
    ("KeyError: 'id'", "error", "KeyError"),
    ("错误：KeyError: 'id'", "error", "KeyError"),
    *[
        (value, "error", None)
        for value in [
            {"ok": False},
            {"success": 0},
            {"status": "error"},
            {"isError": True},
            Process(1),
            Reply(ok=False),
            {"isError": False, "content": [{"type": "text", "text": '{"error": "no"}'}]},
        ]
    ],
    ({"error": "user_not_found"}, "error", "user_not_found"),
    *[
        (value, "ok", None)
        for value in [
            {"ok": True, "error": None},
            {"error": ""},
            {"errors": []},
            {"results": [{"error": None}]},
            "Error handling in Python: a guide",
            "0 failed, 12 passed",
            "错误处理的最佳实践",
        ]
    ],
]


def test_returned_failures_are_told_from_successes(invoke, outputs):
    def answer(row: int) -> object:
        return RETURNED[row][0]

    invoke(agent([both_ways(answer)], [ask("answer", row=row) for row in range(len(RETURNED))]))
    records = {record.arguments: record for record in outputs.records()}
    assert len(records) == len(RETURNED)
    for row, (result, outcome, error_type) in enumerate(RETURNED):
        record = records[f'{{"row":{row}}}']
        assert record.outcome == outcome, str(result)[:80]
        assert error_type in (None, record.error_type)
        assert (record.outcome_rule is None) == (outcome == "ok")


@pytest.mark.parametrize("nothing", [None, "", []])
def test_an_empty_result_is_a_success_of_no_length(invoke, outputs, nothing):
    invoke(agent([both_ways(lambda: nothing, name="look")], ask("look")))
    assert (outputs.one().outcome, outputs.one().output_chars) == ("ok", 0)


@pytest.mark.parametrize("in_command", [False, True])
def test_an_error_flag_is_never_a_success(invoke, outputs, in_command):
    @tooltrace.traced(error_if=lambda result: False)
    def save(call_id: Annotated[str, InjectedToolCallId]):
        message = ToolMessage("all fine", tool_call_id=call_id, status="error")
        return Command(update={"messages": [message]}) if in_command else message

    invoke(agent([both_ways(save)], ask("save")))
    record = outputs.one()
    assert (record.outcome, record.output_preview, record.arguments) == ("error", "all fine", "{}")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(KeyError("id"), "error"), (TimeoutError(), "timeout"), (httpx.ReadTimeout("x"), "timeout")],
)
def test_the_raised_exception_is_recorded_and_reaches_the_caller(invoke, outputs, error, outcome):
    with pytest.raises(type(error)) as raised:
        invoke(agent([failing(1, lambda _: error)], ask("fetch")))
    assert raised.value is error
    assert (outputs.one().outcome, outputs.one().error_type) == (outcome, type(error).__name__)


@pytest.mark.parametrize("request_", [{"url": "a"}, ask("fetch", url="a")], ids=["bare", "with id"])
def test_a_handled_error_keeps_its_class(invoke, outputs, request_):
    class OutOfStock(ToolException):
        pass

    answer = invoke(failing(1, OutOfStock, handle_tool_error="try later"), request_)
    assert getattr(answer, "content", answer) == "try later"
    record = outputs.one()
    assert (record.outcome, record.error_type) == ("error", "OutOfStock")
    assert record.error_message == "failure 1"


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("Input validation error: 'city' is required", "invalid_args"), ("Timed out.", "timeout")],
)
def test_a_handled_errors_text_may_show_a_more_exact_outcome(invoke, outputs, text, outcome):
    invoke(failing(1, lambda _: ToolException(text), handle_tool_error=True), ask("fetch"))
    assert outputs.one().outcome == outcome


@pytest.mark.parametrize("handled", [False, True])
def test_arguments_that_fail_the_schema_are_named(invoke, outputs, handled):
    def get_user(user_id: int, limit: int = 1):
        return "found"

    made = both_ways(get_user, handle_validation_error=handled)
    invoke(agent([made], ask("get_user", user=1, limit="many")))
    record = outputs.one()
    assert (record.outcome, record.invalid_fields) == ("invalid_args", ("user_id", "limit"))


def test_arguments_that_miss_the_signature_of_an_unvalidated_tool_are_named(invoke, outputs):
    def get_user(user_id):
        return "found"

    made = StructuredTool(name="get_user", func=get_user, args_schema={"type": "object"})
    with pytest.raises(TypeError):
        invoke(made, {"id": 1})
    record = outputs.one()
    assert (record.outcome, record.invalid_fields) == ("invalid_args", ("user_id", "id"))


@pytest.mark.parametrize("fault", [lambda: Reply(ok="perhaps"), lambda: len(1)])
def test_a_validation_or_type_error_from_the_body_is_the_tools_fault(invoke, outputs, fault):
    with pytest.raises((TypeError, ValueError)):
        invoke(both_ways(fault, name="broken"), {})
    assert outputs.one().outcome == "error"


def test_bad_arguments_to_an_inner_tool_are_the_outer_tools_fault(invoke, outputs):
    invoke(agent([both_ways(lambda: echo.invoke({}), name="outer")], ask("outer")))
    assert outputs.outcomes() == [("outer", "error"), ("echo", "invalid_args")]


def test_a_pause_and_its_resumption_are_no_failure_and_no_retry(invoke, outputs):
    def confirm():
        return interrupt("sure?")

    graph = agent([both_ways(confirm)], ask("confirm"), checkpointer=InMemorySaver())
    invoke(graph, HELLO, THREAD)
    invoke(graph, Command(resume="yes"), THREAD)
    paused, done = outputs.records()
    assert (paused.outcome, done.outcome, done.attempts, done.retry_of) == ("paused", "ok", 1, None)


def test_a_hand_off_to_the_parent_graph_is_a_success(invoke, outputs):
    helper = StateGraph(MessagesState)
    helper.add_node("leave", lambda state: Command(graph=Command.PARENT, goto="next"))
    helper = helper.add_edge(START, "leave").compile()

    def transfer():
        return Command(graph=Command.PARENT, goto="next")

    def delegate():
        return helper.invoke(HELLO)

    for function in (transfer, delegate):
        parent = StateGraph(MessagesState)
        parent.add_node("first", agent([both_ways(function)], ask(function.__name__)))
        parent.add_node("next", lambda state: {"messages": [AIMessage("taken over")]})
        invoke(parent.add_edge(START, "first").compile())
    assert outputs.outcomes() == [("transfer", "ok"), ("delegate", "ok")]


@pytest.mark.parametrize("in_agent", [False, True])
def test_a_cancelled_tool_is_recorded_and_the_cancellation_propagates(outputs, in_agent):
    tooltrace.instrument()

    async def main():
        begun = asyncio.Event()

        @tool
        async def hang() -> str:
            """Never answer."""
            begun.set()
            await asyncio.sleep(60)

        running = agent([hang], ask("hang")).ainvoke(HELLO) if in_agent else hang.ainvoke({})
        task = asyncio.ensure_future(running)
        await begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert outputs.one().outcome == "cancelled"
