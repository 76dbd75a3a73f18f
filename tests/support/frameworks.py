"""Each framework behind one interface, with the real library and a scripted model."""

import itertools
from contextlib import suppress

import agents
import fastmcp
import mcp
import pydantic_ai
from agents import testing as scripted
from fastmcp.server.middleware import Middleware
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp import types
from mcp.server import MCPServer
from pydantic import TypeAdapter
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from support import agents as langchain_agents
from support.situations import Driver, NotOffered
from tooltrace.integrations import fastmcp as for_fastmcp
from tooltrace.integrations import mcp as for_mcp
from tooltrace.integrations.langchain import ToolTraceHandler
from tooltrace.integrations.openai_agents import ToolTraceHooks
from tooltrace.integrations.pydantic_ai import ToolTraceCapability

agents.set_trace_processors([])
agents.set_tracing_disabled(True)
_ids = itertools.count()
_REPLY = TypeAdapter(types.InputRequiredResult | types.CallToolResult)


class LangChain(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False, ready=()):
        tools = [*map(langchain_tool, functions), *ready]
        middleware = [ToolRetryMiddleware(max_retries=2 if retry else 0, initial_delay=0)]
        if approve is not None:
            middleware.append(HumanInTheLoopMiddleware({tool.name: True for tool in tools}))
        turns = [self._turn(name, arguments) for name, arguments in calls]
        agent = langchain_agents.agent(
            tools, *turns, middleware=middleware, checkpointer=InMemorySaver(), name="clerk"
        )
        config = {"configurable": {"thread_id": "chat"}}
        config["callbacks"] = [ToolTraceHandler()] if self.explicit else []
        state = await agent.ainvoke(langchain_agents.HELLO, config)
        if approve is not None:
            decision = {"type": "approve" if approve else "reject"}
            state = await agent.ainvoke(Command(resume={"decisions": [decision]}), config)
        return [m.content for m in state["messages"] if isinstance(m, ToolMessage)]

    @staticmethod
    def _turn(name, arguments):
        if isinstance(arguments, str):
            return AIMessage("", invalid_tool_calls=[{"name": name, "args": arguments, "id": "c"}])
        return langchain_agents.ask(name, **arguments)


def openai_model(*calls):
    steps = [[scripted.function_call(*call, call_id=f"call_{next(_ids)}")] for call in calls]
    model = scripted.ScriptedModel([*steps, [scripted.assistant_message("done")]])
    model.model = "scripted-1"
    return model


class OpenAIAgents(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False, ready=(), **options):
        if retry:
            raise NotOffered
        tools = [agents.function_tool(f, needs_approval=approve is not None) for f in functions]
        agent = agents.Agent("clerk", model=openai_model(*calls), tools=[*tools, *ready], **options)
        config = agents.RunConfig(group_id="chat", tool_not_found_behavior="return_error_to_model")
        given = {"run_config": config, "hooks": ToolTraceHooks() if self.explicit else None}
        result = await agents.Runner.run(agent, "hello", **given)
        if approve is not None:
            state = await agents.RunState.from_string(agent, result.to_state().to_string())
            (state.approve if approve else state.reject)(*state.get_interruptions())
            result = await agents.Runner.run(agent, state, **given)
        return [i.output for i in result.new_items if isinstance(i, agents.ToolCallOutputItem)]


def pydantic_model(*calls):
    replies = iter([*(ToolCallPart(*call) for call in calls), TextPart("done")])
    return FunctionModel(
        lambda messages, info: ModelResponse([next(replies)]), model_name="scripted-1"
    )


class TryThrice(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        for _ in range(2):
            with suppress(Exception):
                return await handler(args)
        return await handler(args)


class TellTheModel(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        return "That did not go well."


class PydanticAI(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False, **options):
        capabilities = [TryThrice() if retry else TellTheModel()]
        if self.explicit:
            capabilities.append(ToolTraceCapability())
        if self.provider:
            settings = InstrumentationSettings(tracer_provider=self.provider, include_content=False)
            capabilities.append(Instrumentation(settings))
        agent = pydantic_ai.Agent(
            pydantic_model(*calls),
            name="clerk",
            tools=[pydantic_ai.Tool(f, requires_approval=approve is not None) for f in functions],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=capabilities,
            **options,
        )
        result = await agent.run("hello", conversation_id="chat")
        if approve is not None:
            answers = {call.tool_call_id: approve for call in result.output.approvals}
            result = await agent.run(
                message_history=result.all_messages(),
                deferred_tool_results=pydantic_ai.DeferredToolResults(approvals=answers),
            )
        parts = [part for message in result.all_messages() for part in message.parts]
        return [part.content for part in parts if part.part_kind == "tool-return"]


def sdk_server(functions, middleware=(), name="shop"):
    server = MCPServer(name, middleware=list(middleware), log_level="CRITICAL")
    for function in functions:
        server.add_tool(function)
    return server


def fastmcp_server(functions, middleware=(), name="shop"):
    return fastmcp.FastMCP(name, tools=list(functions), middleware=list(middleware))


async def resend_if_failed(message, call_next):
    """Both sides of the SDK take middleware of this shape."""
    for _ in range(3):
        result = await call_next(message)
        if not (result or {}).get("isError"):
            break
    return result


class RetryMiddleware(Middleware):
    async def on_call_tool(self, context, call_next):
        for _ in range(2):
            with suppress(Exception):
                return await call_next(context)
        return await call_next(context)


class OverMCP(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False):
        if approve is not None or any(isinstance(arguments, str) for _, arguments in calls):
            raise NotOffered
        async with self.connect(functions, retry) as client:
            return [(await self.call(client, *call)).content[0].text for call in calls]

    async def call(self, client, name, arguments):
        return await client.call_tool(name, arguments)

    def request_for_input(self):
        return types.InputRequiredResult(request_state="asked")


class ServerSide(OverMCP):
    async def call(self, client, name, arguments):
        """Go below what records a client, as a client in another program would."""
        params = {"name": name, "arguments": arguments}
        result = await client.session.send_request(types.CallToolRequest(params=params), _REPLY)
        while isinstance(result, types.InputRequiredResult):
            request = types.CallToolRequest(params=params | {"requestState": result.request_state})
            result = await client.session.send_request(request, _REPLY)
        return result


class SDKServer(ServerSide):
    def connect(self, functions, retry):
        ours = [for_mcp.ToolTraceMiddleware()] if self.explicit else []
        return mcp.Client(sdk_server(functions, ours + [resend_if_failed] * retry))


class FastMCPServer(ServerSide):
    def connect(self, functions, retry):
        ours = [for_fastmcp.ToolTraceMiddleware()] if self.explicit else []
        return fastmcp.Client(fastmcp_server(functions, ours + [RetryMiddleware()] * retry))


class MCPClient(OverMCP):
    def connect(self, functions, retry):
        ours = [for_mcp.ToolTraceClientMiddleware()] if self.explicit else []
        return mcp.Client(sdk_server(functions), middleware=ours + [resend_if_failed] * retry)


# By their column in the docs.
DRIVERS = {
    "LangChain": LangChain,
    "OpenAI Agents": OpenAIAgents,
    "Pydantic AI": PydanticAI,
    "MCP SDK server": SDKServer,
    "FastMCP server": FastMCPServer,
    "MCP client": MCPClient,
}
