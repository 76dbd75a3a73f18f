"""Drivers for the frameworks that have their own environment. Only the models are scripted."""

import asyncio
import functools
import inspect
import itertools
import json
from typing import Any

import claude_agent_sdk as claude
import crewai
import strands
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook
from crewai.tools import tool as crewai_tool
from google.adk import Runner
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai import types as genai
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import Memory
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent

from support.claude_code import ScriptedClaudeCode
from support.situations import Driver, NotOffered

_ids = itertools.count()


def new_id():
    return f"call_{next(_ids)}"


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def in_turns(calls):
    """A list of calls stands for one reply that asks for all of them."""
    return [call if isinstance(call, list) else [call] for call in calls]


class ADKModel(BaseLlm):
    model: str = "scripted-1"
    turns: list

    async def generate_content_async(self, llm_request, stream=False):
        calls = self.turns.pop(0) if self.turns else []
        parts = [genai.Part.from_function_call(name=name, args=args) for name, args in calls]
        yield LlmResponse(content=genai.ModelContent(parts or "done"))


def adk_agent(tools, *calls, name="clerk", **options):
    options.setdefault("on_tool_error_callback", lambda **_: {"note": "That did not go well."})
    return LlmAgent(name=name, model=ADKModel(turns=in_turns(calls)), tools=tools, **options)


class GoogleADK(Driver):
    checks_types = False

    async def arun(self, functions, *calls, approve=None, retry=False, ready=(), **options):
        if retry or any(isinstance(call[-1], str) for call in calls):
            raise NotOffered
        tools = [FunctionTool(f, require_confirmation=approve is not None) for f in functions]
        runner = Runner(
            app_name="shop",
            agent=adk_agent([*tools, *ready], *calls, **options),
            session_service=InMemorySessionService(),
            auto_create_session=True,
        )

        async def send(part):
            message = genai.UserContent([part])
            run = runner.run_async(user_id="u", session_id="chat", new_message=message)
            return [event async for event in run]

        events = await send("hello")
        if approve is not None:
            asked = [call for event in events for call in event.get_function_calls()][-1]
            answer = {"id": asked.id, "name": asked.name, "response": {"confirmed": approve}}
            events = await send(genai.Part(function_response=answer))
        await runner.close()
        return [reply.response for event in events for reply in event.get_function_responses()]


class CrewModel(crewai.BaseLLM):
    turns: list
    is_native: bool = True
    heard: Any = None

    def supports_function_calling(self):
        return self.is_native

    def call(self, messages, *args, **kwargs):
        self.heard = list(messages)
        if not self.turns:
            return "Thought: I know it.\nFinal Answer: done"
        calls = [(name, as_text(arguments)) for name, arguments in self.turns.pop(0)]
        if self.is_native:
            return [{"id": new_id(), "function": {"name": n, "arguments": a}} for n, a in calls]
        return "Thought: I will look.\nAction: {}\nAction Input: {}".format(*calls[0])


class CrewAI(Driver):
    is_native = True
    agent_options = ()

    def agent(self, tools, *calls):
        model = CrewModel(model="scripted-1", turns=in_turns(calls), is_native=self.is_native)
        about = {"role": "clerk", "goal": "Help.", "backstory": "None.", **dict(self.agent_options)}
        return crewai.Agent(llm=model, tools=tools, **about)

    def run(self, functions, *calls, approve=None, retry=False, ready=(), **options):
        if retry:
            raise NotOffered
        agent = self.agent([*map(crewai_tool, functions), *ready], *calls)
        task = crewai.Task(description="hello", expected_output="An answer.", agent=agent)

        def ask_a_person(context):
            return approve

        register_before_tool_call_hook(ask_a_person)
        try:
            crewai.Crew(agents=[agent], tasks=[task], **options).kickoff()
        finally:
            unregister_before_tool_call_hook(ask_a_person)
        return [message["content"] for message in agent.llm.heard[2:]]

    def arun(self, *args, **options):
        """A crew runs its tools in threads, which nothing can cancel."""
        raise NotOffered


class CrewAIWithActions(CrewAI):
    is_native = False


class LlamaModel(MockFunctionCallingLLM):
    model: str = "scripted-1"


def llama_agent(tools, *calls, name="clerk", **options):
    turns = in_turns(calls)

    def reply(messages, **_):
        asked = turns.pop(0) if turns else []
        blocks = [
            ToolCallBlock(tool_call_id=new_id(), tool_name=n, tool_kwargs=a) for n, a in asked
        ]
        return ChatMessage(
            role="assistant", **({"blocks": blocks} if asked else {"content": "done"})
        )

    model = LlamaModel(response_generator=reply, is_chat_model=True)
    return FunctionAgent(name=name, description="Helps.", llm=model, tools=tools, **options)


class LlamaIndex(Driver):
    checks_types = False

    async def arun(self, functions, *calls, approve=None, retry=False, ready=()):
        if retry or approve is not None:
            raise NotOffered
        return await self.play(llama_agent([*functions, *ready], *calls))

    async def play(self, agent):
        memory = Memory.from_defaults(session_id="chat", tokenizer_fn=str.split)
        run = agent.run("hello", memory=memory)
        try:
            events = [event async for event in run.stream_events()]
        except asyncio.CancelledError:
            await run.cancel_run()
            raise
        await run
        return [e.tool_output.content for e in events if isinstance(e, ToolCallResult)]


class StrandsModel(strands.models.Model):
    update_config = structured_output = None

    def __init__(self, calls):
        self.config, self._turns = {"model_id": "scripted-1"}, in_turns(calls)

    def get_config(self):
        return self.config

    async def stream(self, *args, **kwargs):
        calls = self._turns.pop(0) if self._turns else []
        yield {"messageStart": {"role": "assistant"}}
        for name, arguments in calls:
            yield {
                "contentBlockStart": {"start": {"toolUse": {"name": name, "toolUseId": new_id()}}}
            }
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": as_text(arguments)}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            yield {"contentBlockDelta": {"delta": {"text": "done"}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


def strands_agent(tools, *calls, **options):
    model = StrandsModel(calls)
    return strands.Agent(model, tools=tools, name="clerk", callback_handler=None, **options)


class Strands(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False, ready=()):
        agent = strands_agent([*map(strands.tool, functions), *ready], *calls)
        self.conversation_id = agent.session_id

        def try_again(event):
            event.retry = retry and event.exception is not None

        def ask_a_person(event):
            if approve is not None and not event.interrupt("approval"):
                event.cancel_tool = "Not today."

        agent.add_hook(try_again, AfterToolCallEvent)
        agent.add_hook(ask_a_person, BeforeToolCallEvent)
        result = await agent.invoke_async("hello")
        if approve is not None:
            answer = {"interruptId": result.interrupts[0].id, "response": approve}
            await agent.invoke_async([{"interruptResponse": answer}])
        blocks = [block for message in agent.messages for block in message["content"]]
        return [block["toolResult"]["content"] for block in blocks if "toolResult" in block]


def claude_tool(function):
    """The SDK's handlers take one mapping, and return MCP's content."""

    @functools.wraps(function)
    async def handler(arguments):
        return {"content": [{"type": "text", "text": await function(**arguments)}]}

    types = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
    return claude.tool(function.__name__, function.__doc__, types)(handler)


async def play_claude(script, **options):
    """Run a query against the script, and return the tools' results."""

    async def prompt():
        yield {"type": "user", "message": {"role": "user", "content": "hello"}}

    given = {"options": claude.ClaudeAgentOptions(**options)}
    run = claude.query(prompt=prompt(), transport=ScriptedClaudeCode(script), **given)
    messages = [message async for message in run if isinstance(message, claude.UserMessage)]
    return [block.content for message in messages for block in message.content]


class ClaudeAgentSDK(Driver):
    async def arun(self, functions, *calls, approve=None, retry=False):
        if retry or any(isinstance(arguments, str) for _, arguments in calls):
            raise NotOffered

        async def ask_a_person(*_):
            return claude.PermissionResultAllow() if approve else claude.PermissionResultDeny()

        async def outcome_of(cli, call_id, name, arguments):
            if name not in [function.__name__ for function in functions]:
                return (
                    f"<tool_use_error>Error: No such tool available: {name}</tool_use_error>",
                    True,
                )
            if approve is not None:
                asked = {"tool_name": name, "input": arguments, "tool_use_id": call_id}
                if (await cli.ask("can_use_tool", **asked))["behavior"] == "deny":
                    return "Not today.", True
            return await cli.call_in_process("shop", name, arguments)

        async def script(cli):
            cli.start([f"mcp__shop__{function.__name__}" for function in functions])
            for name, arguments in calls:
                call_id = cli.use(f"mcp__shop__{name}", arguments)
                cli.answer(call_id, *await outcome_of(cli, call_id, name, arguments))
            cli.reply("done")
            cli.finish()

        server = claude.create_sdk_mcp_server("shop", tools=[*map(claude_tool, functions)])
        return await play_claude(script, mcp_servers={"shop": server}, can_use_tool=ask_a_person)


# By their column in the docs.
DRIVERS = {
    "Google ADK": GoogleADK,
    "CrewAI": CrewAI,
    "LlamaIndex": LlamaIndex,
    "Strands": Strands,
    "Claude Agent SDK": ClaudeAgentSDK,
}
