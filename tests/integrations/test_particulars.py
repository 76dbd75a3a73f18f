"""What only one framework does."""

import asyncio
from contextlib import suppress

import agents
import fastmcp
import pydantic_ai
import pytest
from agents import testing as scripted
from fastmcp.exceptions import AuthorizationError
from fastmcp.server.middleware import Middleware
from mcp.server.mcpserver import Context
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.test import TestModel

import tooltrace
from support.frameworks import (
    FastMCPServer,
    OpenAIAgents,
    PydanticAI,
    SDKServer,
    fastmcp_server,
    openai_model,
    pydantic_model,
)
from tooltrace.integrations.openai_agents import ToolTraceHooks

ORDER = ("find", {"order": 7})
LOST = KeyError("gone")


@pytest.fixture(autouse=True)
def instrumented():
    tooltrace.instrument()


def find(order: int, carrier: str = "any"):
    """Find an order."""
    return "shipped"


async def hang():
    await asyncio.sleep(60)


def lose():
    raise LOST


def run_openai(tool, *calls, **options):
    agent = agents.Agent("clerk", model=openai_model(*calls), tools=[tool])
    return asyncio.run(agents.Runner.run(agent, "hello", **options))


@pytest.mark.parametrize(
    ("driver", "context"),
    [
        (OpenAIAgents, agents.RunContextWrapper),
        (PydanticAI, pydantic_ai.RunContext),
        (SDKServer, Context),
        (FastMCPServer, fastmcp.Context),
    ],
)
def test_an_injected_context_is_no_argument(driver, context, outputs):
    @tooltrace.traced
    def find(ctx: context, order: int):
        return type(ctx).__name__

    driver().run([find], ORDER)
    record = outputs.one()
    assert record.arguments == '{"order":7}'
    assert "Context" in record.output_preview


@pytest.mark.parametrize("body", [hang, tooltrace.traced(hang)])
class TestAFrameworksTimeLimitIsATimeout:
    @pytest.mark.parametrize("reworded", [None, lambda context, error: "Later, perhaps."])
    def test_openai_agents(self, body, reworded, outputs):
        tool = agents.function_tool(body, timeout=0.02, timeout_error_function=reworded)
        run_openai(tool, ("hang", {}))
        assert outputs.outcomes() == [("hang", "timeout")]

    def test_pydantic_ai(self, body, outputs):
        PydanticAI().run([body], ("hang", {}), tool_timeout=0.02)
        assert outputs.outcomes() == [("hang", "timeout")]

    def test_fastmcp(self, body, outputs):
        server = fastmcp.FastMCP("shop")
        server.tool(body, timeout=0.02)
        with pytest.raises(fastmcp.exceptions.ToolError):
            asyncio.run(server.call_tool("hang"))
        assert outputs.outcomes() == [("hang", "timeout")]


class TestOpenAIAgents:
    def test_an_unhandled_error_reaches_the_caller(self, outputs):
        with pytest.raises(agents.UserError) as caught:
            run_openai(agents.function_tool(lose, failure_error_function=None), ("lose", {}))
        assert caught.value.__cause__ is LOST
        assert outputs.one().error_type == "KeyError"

    def test_a_tool_may_recover_from_one_that_it_invokes_by_hand(self, outputs):
        async def find(ctx: agents.RunContextWrapper, order: int):
            await agents.function_tool(lose).on_invoke_tool(ctx, "{}")
            return "shipped"

        run_openai(agents.function_tool(find), ORDER)
        assert outputs.outcomes() == [("find", "ok")]

    def test_an_invented_name_that_ends_the_run(self, outputs):
        with pytest.raises(agents.ModelBehaviorError):
            run_openai(agents.function_tool(find), ("locate", {}))
        assert outputs.outcomes() == [("locate", "unknown_tool")]

    def test_an_invented_name_beside_a_pause_counts_once(self, outputs):
        calls = [scripted.function_call(n, ORDER[1], call_id=n) for n in ("locate", "find")]
        model = scripted.ScriptedModel([calls, [scripted.assistant_message("done")]])
        tool = agents.function_tool(find, needs_approval=True)
        agent = agents.Agent("clerk", model=model, tools=[tool])
        config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
        state = asyncio.run(agents.Runner.run(agent, "hello", run_config=config)).to_state()
        state.approve(*state.get_interruptions())
        asyncio.run(agents.Runner.run(agent, state, run_config=config))
        assert sorted(outputs.outcomes()) == [
            ("find", "ok"),
            ("find", "paused"),
            ("locate", "unknown_tool"),
        ]

    def test_only_a_field_without_a_default_is_missing(self, outputs):
        run_openai(agents.function_tool(find), ("find", {}))
        assert outputs.one().invalid_fields == ("order",)

    @pytest.mark.parametrize("side", ["input", "output"])
    def test_a_guardrail_denies(self, side, outputs):
        refusal = agents.ToolGuardrailFunctionOutput.reject_content("Not today.")
        guardrail = getattr(agents, f"tool_{side}_guardrail")(lambda data: refusal)
        run_openai(agents.function_tool(find, **{f"tool_{side}_guardrails": [guardrail]}), ORDER)
        assert outputs.outcomes() == [("find", "denied")]

    def test_a_streamed_run_with_a_session(self, outputs):
        async def stream():
            agent = agents.Agent("a", model=openai_model(ORDER), tools=[agents.function_tool(find)])
            session = agents.SQLiteSession("chat")
            async for _ in agents.Runner.run_streamed(agent, "hi", session=session).stream_events():
                pass
            session.close()

        asyncio.run(stream())
        assert outputs.one().conversation_id == "chat"

    def test_calls_of_one_turn_do_not_retry_each_other(self, outputs):
        calls = [scripted.function_call("lose", {}, call_id=id) for id in "ab"]
        model = scripted.ScriptedModel([calls, [scripted.assistant_message("done")]])
        agent = agents.Agent("clerk", model=model, tools=[agents.function_tool(lose)])
        in_turn = {"tool_execution": {"max_function_tool_concurrency": 1}}
        asyncio.run(agents.Runner.run(agent, "hello", run_config=in_turn))
        assert [record.retry_of for record in outputs.records()] == [None, None]

    @pytest.mark.parametrize(("needs_approval", "outcome"), [(False, "ok"), (True, "paused")])
    def test_a_subclass_of_the_hooks_covers_an_agent_used_as_a_tool(
        self, needs_approval, outcome, outputs
    ):
        class Mine(ToolTraceHooks):
            def __init__(self, started):
                self.started = started

            async def on_tool_start(self, context, agent, tool):
                self.started.append(tool.name)

        tooltrace.uninstrument()
        tool = agents.function_tool(find, needs_approval=needs_approval)
        inner = agents.Agent("finder", model=openai_model(ORDER), tools=[tool])
        hooks = Mine([])
        run_openai(inner.as_tool("ask", "Ask."), ("ask", {"input": "where?"}), hooks=hooks)
        asked, found = outputs.records()
        assert (asked.outcome, found.outcome) == (outcome, outcome)
        assert (found.parent_id, found.agent, hooks.started) == (asked.id, "finder", ["ask"])


class TestPydanticAI:
    def test_an_unhandled_error_reaches_the_caller(self, outputs):
        agent = pydantic_ai.Agent(pydantic_model(("lose", {})), tools=[lose])
        with pytest.raises(KeyError) as caught:
            asyncio.run(agent.run("hello"))
        assert caught.value is LOST
        assert outputs.one().error_type == "KeyError"

    def test_running_out_of_retries_keeps_the_tools_own_error(self, outputs):
        def busy():
            raise pydantic_ai.ModelRetry("the depot is busy")

        agent = pydantic_ai.Agent(pydantic_model(*[("busy", {})] * 2), tools=[busy], retries=1)
        with pytest.raises(pydantic_ai.UnexpectedModelBehavior):
            asyncio.run(agent.run("hello"))
        first, last = outputs.records()
        assert (last.error_type, last.error_message) == ("ModelRetry", "the depot is busy")
        assert last.retry_of == first.id

    def test_a_tool_return_is_judged_by_its_value(self, outputs):
        def find(order: int):
            return pydantic_ai.ToolReturn("Error: no such order", metadata="private")

        PydanticAI().run([find], ORDER)
        record = outputs.one()
        assert (record.outcome, record.output_preview) == ("error", "Error: no such order")

    def test_a_renamed_tool_keeps_its_options(self, outputs):
        toolset = pydantic_ai.FunctionToolset([tooltrace.traced(find, capture_content=False)])
        PydanticAI().run([], ("shop_find", ORDER[1]), toolsets=[toolset.prefixed("shop")])
        assert (outputs.one().tool, outputs.one().arguments) == ("shop_find", None)

    @pytest.mark.parametrize(("approve", "outcome"), [(True, "ok"), (False, "denied")])
    def test_approval_that_the_body_asks_for_and_a_handler_gives(self, approve, outcome, outputs):
        def find(ctx: pydantic_ai.RunContext, order: int):
            if not ctx.tool_call_approved:
                raise pydantic_ai.ApprovalRequired
            return "shipped"

        def decide(ctx, requests):
            answers = {call.tool_call_id: approve for call in requests.approvals}
            return pydantic_ai.DeferredToolResults(approvals=answers)

        handler = HandleDeferredToolCalls(decide)
        agent = pydantic_ai.Agent(pydantic_model(ORDER), tools=[find], capabilities=[handler])
        asyncio.run(agent.run("hello"))
        assert outputs.outcomes() == [("find", "paused"), ("find", outcome)]

    @pytest.mark.parametrize("requires_approval", [False, True])
    def test_a_streamed_run_counts_once_and_its_output_tool_not_at_all(
        self, requires_approval, outputs
    ):
        async def stream():
            tool = pydantic_ai.Tool(find, requires_approval=requires_approval)
            output_type = [int, pydantic_ai.DeferredToolRequests]
            agent = pydantic_ai.Agent(TestModel(), tools=[tool], output_type=output_type)
            async with agent.run_stream("hello") as result:
                await result.get_output()

        asyncio.run(stream())
        assert outputs.outcomes() == [("find", "paused" if requires_approval else "ok")]


class TestFastMCP:
    def test_a_refusal_by_middleware_keeps_the_secrets_of_a_renamed_tool(self, outputs):
        class Refuse(Middleware):
            async def on_call_tool(self, context, call_next):
                raise AuthorizationError("not for you")

        server = fastmcp_server([], [Refuse()])
        server.tool(tooltrace.traced(find, redact=["carrier"]), name="locate")
        with suppress(AuthorizationError):
            asyncio.run(server.call_tool("locate", {"order": 7, "carrier": "tulip-4821"}))
        assert outputs.outcomes() == [("locate", "denied")]
        assert "tulip-4821" not in outputs.everything()

    def test_a_masked_error_keeps_its_class(self, outputs):
        server = fastmcp.FastMCP("shop", tools=[lose], mask_error_details=True)
        with pytest.raises(fastmcp.exceptions.ToolError) as caught:
            asyncio.run(server.call_tool("lose"))
        assert caught.value.__cause__ is LOST
        assert outputs.one().error_type == "KeyError"
