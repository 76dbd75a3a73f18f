"""Records a call on the side that sends it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from tooltrace._capture import recorder
from tooltrace._capture.call import Call, running
from tooltrace._capture.judging import NO_RESULT
from tooltrace._capture.outcomes import judge_result
from tooltrace._capture.recorder import JoinedCall, Layer
from tooltrace._capture.tool import Tool
from tooltrace._span_format import PART_OF_KEY
from tooltrace.integrations._hooks import guarded
from tooltrace.integrations._mcp_sides import CLIENT, SERVER, awaited, interpret_reply
from tooltrace.integrations._observing import (
    AWAITING_INPUT,
    NO_NEWS,
    REMOTE,
    Ending,
    call_of,
    end,
    observe,
    on_tool_span,
    parsed,
)

# LangChain tools whose function comes from one of these only pass the call on.
_ADAPTERS = ("langchain.mcp.", "langchain_mcp_adapters.")
# Set by a layer further out that needs to know whether its call got as far as here.
sent_names: ContextVar[set[str] | None] = ContextVar("tooltrace_mcp_sent", default=None)


async def record_sent(name: object, arguments: object, send: Callable[[], Awaitable[Any]]) -> Any:
    if (sent := sent_names.get()) is not None:
        sent.add(str(name))
    layer = _begin(name, arguments)
    if layer is None:
        return await send()
    # A proxy's requests go to another server, so they say nothing of who calls this one.
    if SERVER not in call_of(layer).layers:
        awaited[layer] = str(name)
    try:
        return await observe(layer, send, partial(_interpret, layer))
    finally:
        awaited.pop(layer, None)


def record_unsent(name: object, arguments: object, error: Exception) -> None:
    if (layer := _begin(name, arguments)) is not None:
        end(layer, Ending(error=error))


@guarded
def _begin(name: object, arguments: object) -> Layer | None:
    outer = running.get()
    if outer is not None and not outer.finished:
        if CLIENT in outer.layers:
            return None  # The middleware and `instrument()` both see this request.
        if _only_forwards(outer, str(name)):
            name = outer.tool.called_as
    tool = Tool.of_framework(CLIENT, str(name), REMOTE, exists=False)
    origin = on_tool_span()
    layer = recorder.begin(tool, parsed(arguments) or {}, origin)
    if isinstance(layer, JoinedCall) and origin.span is not None and layer.call.span is not None:
        # The client's span may have another tool name, and is exported before ours.
        origin.span.set_attribute(PART_OF_KEY, layer.call.start.id)
    return layer


def _only_forwards(call: Call, name: str) -> bool:
    """Say whether the running tool is the MCP tool `name`, perhaps under another name."""
    tool = call.tool
    if tool.framework == SERVER:
        return tool.function is None and tool.called_as.endswith(name)
    return str(getattr(tool.function, "__module__", "")).startswith(_ADAPTERS)


def _interpret(layer: Layer, ending: Ending) -> Ending | None:
    ending = interpret_reply(ending) or ending
    if not isinstance(layer, JoinedCall):
        return ending
    # The outer call goes on through another round, and knows better why it was cancelled.
    if ending.verdict is AWAITING_INPUT or not isinstance(ending.error, Exception | None):
        return NO_NEWS
    if ending.result is not NO_RESULT:
        # An `error_if` of the outer tool is written for that tool's result, not for this one.
        return ending._replace(verdict=judge_result(ending.result))
    return ending
