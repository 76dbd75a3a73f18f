import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import tooltrace
from support.agents import HELLO, agent, ask
from tooltrace import ToolRegistry, traced


@dataclass
class Login:
    user_id: str


def double(n: int) -> int:
    """Double a number."""
    return 2 * n


async def async_double(n: int) -> int:
    """Double a number."""
    return 2 * n


class Doubler(BaseTool):
    name: str = "doubler"
    description: str = "Double a number."

    def _run(self, n: int, run_manager) -> int:
        return 2 * n


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
KINDS = {
    "function": lambda: double,
    "async function": lambda: async_double,
    "traced function": lambda: traced(double),
    "tool": lambda: tool(double),
    "async tool": lambda: tool(async_double),
    "traced twice": lambda: traced(tool(traced(double))),
    "subclass": Doubler,
    "json schema": lambda: StructuredTool(name="d", args_schema=SCHEMA, func=double),
}


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    def run(graph, value=HELLO, config=None, **options):
        state = getattr(graph, request.param)(value, config, **options)
        state = asyncio.run(state) if request.param == "ainvoke" else state
        return [message for message in state["messages"] if isinstance(message, ToolMessage)]

    return run


def only(target, authorize=None, **options):
    registry = ToolRegistry(authorize=authorize)
    registry.register(target, name="work", **options)
    return registry


@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_agents_calls_pass_the_hook_and_are_one_record_each(run, outputs, kind, instrumented):
    if instrumented:
        tooltrace.instrument()
    registry = only(
        KINDS[kind](),
        lambda tool, arguments, login: login == Login("alice") and arguments in ({"n": 1},),
        risk="irreversible",
    )
    calls = [ask("work", id="a", n=1), ask("work", id="b", n=2), ask("work", id="c", m=1)]
    allowed, refused, invalid = run(agent(registry.to_langchain(), *calls), context=Login("alice"))
    assert (allowed.content, refused.status, invalid.status) == ("2", "error", "error")
    assert "n: required, of type integer" in invalid.content
    records = outputs.records()
    assert [(r.tool_call_id, r.outcome, r.authorization, r.attempts) for r in records] == [
        ("a", "ok", "allowed", 1),
        ("b", "denied", "refused", 1),
        ("c", "invalid_args", None, 1),
    ]
    assert {(record.tool, record.risk) for record in records} == {("work", "irreversible")}


@pytest.mark.parametrize("kind", KINDS)
def test_dispatching_is_one_record_under_instrument(outputs, kind):
    tooltrace.instrument()
    registry = only(KINDS[kind]())
    assert registry.dispatch("work", '{"n": 2}') == {"ok": True, "data": 4}
    assert asyncio.run(registry.adispatch("work", {"n": 2})) == {"ok": True, "data": 4}
    assert not registry.dispatch("work", {"m": 2})["ok"]
    assert [(r.outcome, r.attempts) for r in outputs.records()] == [
        ("ok", 1),
        ("ok", 1),
        ("invalid_args", 1),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_langchain_shows_the_model_the_registrys_definition(kind):
    registry = only(KINDS[kind](), description="Twice the number.")
    assert [convert_to_openai_tool(t) for t in registry.to_langchain()] == registry.to_openai()


def test_the_risk_rule_holds_without_a_hook_and_the_original_is_untouched(outputs):
    original = traced(tool(double), risk="external_write")
    (guarded,) = ToolRegistry([original]).to_langchain()
    assert "refused" in guarded.invoke({"n": 1})
    assert original.invoke({"n": 1}) == 2
    assert outputs.outcomes() == [("double", "denied"), ("double", "ok")]


def orders(user_id: str, year: int) -> str:
    """List orders."""
    return f"{user_id} {year}"


@pytest.mark.parametrize("target", [orders, tool(orders)])
@pytest.mark.parametrize(
    "caller", [{"context": Login("alice")}, {"config": {"configurable": {"user_id": "alice"}}}]
)
def test_context_comes_from_the_run_and_never_from_the_model(run, target, caller):
    tools = only(target, from_context="user_id").to_langchain()
    assert list(tools[0].args) == ["year"]
    turns = [ask("work", year=1), ask("work", year=1, user_id="bob", context={"user_id": "bob"})]
    honest, forged = run(agent(tools, *turns), **caller)
    assert (honest.content, forged.status) == ("alice 1", "error")


@pytest.mark.parametrize("convert", [lambda function: function, tool])
def test_langchain_still_injects_its_own_parameters(run, outputs, convert):
    def whoami(
        n: int,
        runtime: ToolRuntime[Login],
        config: RunnableConfig,
        call: Annotated[str, InjectedToolCallId],
    ) -> str:
        """Say who is calling."""
        return f"{runtime.context.user_id} {config['metadata']['langgraph_node']} {call}"

    tools = only(convert(whoami), lambda _, arguments, __: arguments == {"n": 1}).to_langchain()
    (answer,) = run(agent(tools, ask("work", id="c1", n=1)), context=Login("alice"))
    assert answer.content == "alice tools c1"
    assert outputs.one().arguments == '{"n":1}'


def test_dispatch_fills_injected_parameters_from_the_context():
    @tool
    def whoami(user: Annotated[str, InjectedToolArg], call: Annotated[str, InjectedToolCallId]):
        """Say who is calling."""
        return f"{user} {call}"

    registry = only(whoami)
    assert registry.dispatch("work", call_id="c1", context={"user": "alice"})["data"] == "alice c1"
    assert not registry.dispatch("work", {"user": "bob"}, context={"user": "alice"})["ok"]


def test_a_single_input_tool_works_both_ways(run):
    registry = only(Tool("upper", str.upper, "Shout."))
    assert registry.dispatch("work", {"__arg1": "a"})["data"] == "A"
    assert run(agent(registry.to_langchain(), ask("work", __arg1="a")))[0].content == "A"


def test_a_handled_error_is_a_failure_in_its_authors_words(run, outputs):
    def sold_out() -> str:
        raise ToolException("table 7 is locked")

    registry = only(
        StructuredTool.from_function(sold_out, None, "s", "S.", handle_tool_error="Later.")
    )
    assert registry.dispatch("work") == {"ok": False, "error": "Later."}
    assert run(agent(registry.to_langchain(), ask("work")))[0].content == "Later."
    assert [record.error_type for record in outputs.records()] == ["ToolException"] * 2


def test_artifacts_are_kept(run):
    @tool(response_format="content_and_artifact")
    def plot(n: int):
        """Draw."""
        return "drawn", [n]

    tools = only(plot, lambda _, arguments, __: arguments["n"] == 1).to_langchain()
    drawn, refused = run(agent(tools, ask("work", n=1), ask("work", n=2)))
    assert (drawn.artifact, refused.status) == ([1], "error")


def test_the_frameworks_retries_are_attempts_of_one_record(run, outputs):
    tooltrace.instrument()
    failures = [OSError("down")] * 2

    @traced
    def flaky() -> str:
        if failures:
            raise failures.pop()
        return "up"

    middleware = [ToolRetryMiddleware(initial_delay=0, jitter=False)]
    run(agent(only(flaky, lambda *_: True).to_langchain(), ask("work"), middleware=middleware))
    record = outputs.one()
    assert (record.outcome, record.attempts, record.authorization) == ("ok", 3, "allowed")


def test_an_async_hook_runs_on_the_agents_loop():
    async def main():
        async def hook(*_):
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        return await only(tool(double), hook).to_langchain()[0].ainvoke({"n": 1})

    assert asyncio.run(main()) == 2


def test_the_hook_can_pause_the_graph_to_ask_a_person(run, outputs):
    tools = only(double, lambda tool, *_: interrupt(tool.name), risk="irreversible").to_langchain()
    graph = agent(tools, ask("work", n=1), checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    assert run(graph, HELLO, config) == []
    assert run(graph, Command(resume=True), config)[0].content == "2"
    assert outputs.outcomes() == [("work", "paused"), ("work", "ok")]


@pytest.mark.parametrize("target", [double, tool(double)])
def test_there_is_no_side_door_past_the_rules(target):
    (guarded,) = only(target, risk="irreversible").to_langchain()
    with pytest.raises(NotImplementedError):
        guarded.func(n=1)
    with pytest.raises(ValueError, match="comes from a registry"):
        ToolRegistry([guarded])
    assert "refused" in traced(guarded).run({"n": 1})
