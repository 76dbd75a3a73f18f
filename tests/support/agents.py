"""Real LangChain agents, with only the model scripted."""

import asyncio
import itertools

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

try:
    from langchain.agents import create_agent
except ImportError:  # LangChain 0.3. Its agent is set up to behave as the later one does.
    from langgraph.prebuilt import ToolNode, create_react_agent
    from pydantic import ValidationError

    def create_agent(model, tools, **options):
        node = ToolNode(tools, handle_tool_errors=(ValidationError,))
        return create_react_agent(model, node, **options)


_ids = itertools.count()
HELLO = {"messages": [("user", "hello")]}


def ask(name, /, *, id=None, **arguments):
    """One tool call, as a model asks for it."""
    return {"type": "tool_call", "name": name, "args": arguments, "id": id or f"call_{next(_ids)}"}


class ScriptedModel(BaseChatModel):
    """Each turn is a call, a list of calls or a message. After the last, it answers in words."""

    turns: list
    model: str = "scripted-1"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        turn = self.turns.pop(0) if self.turns else AIMessage("done")
        if not isinstance(turn, AIMessage):
            turn = AIMessage("", tool_calls=turn if isinstance(turn, list) else [turn])
        return ChatResult(generations=[ChatGeneration(message=turn)])


def agent(tools, *turns, **options):
    return create_agent(ScriptedModel(turns=list(turns)), tools, **options)


def invoke_sync(runnable, value=HELLO, config=None):
    return runnable.invoke(value, config)


def invoke_async(runnable, value=HELLO, config=None):
    return asyncio.run(runnable.ainvoke(value, config))
