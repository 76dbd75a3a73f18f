"""Records a call on the side that sends it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tooltrace._config.tools import Tool
from tooltrace._guard import guarded
from tooltrace._model.span_format import PART_OF_KEY
from tooltrace._rules.outcomes import NO_RESULT, judge_result
from tooltrace._rules.outcomes.envelopes import opened
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT
from tooltrace.integrations._calls import Handle, Origin, enclosing_call, on_tool_span, start_call
from tooltrace.integrations._observing import NO_NEWS, REMOTE, Ending, end, observe
from tooltrace.integrations.mcp._sides import (
    CLIENT,
    SERVER,
    awaited,
    interpret_reply,
    listed_risk,
    name_in,
    note_risk,
)

# LangChain tools whose function comes from one of these only pass the call on.
_ADAPTERS = ("langchain.mcp.", "langchain_mcp_adapters.")
# Set by a layer further out that needs to know whether its call got as far as here.
sent_names: ContextVar[set[str] | None] = ContextVar("tooltrace_mcp_sent", default=None)
# The server that each session has met. Before version 2, the SDK does not keep it.
servers: WeakKeyDictionary[object, object] = WeakKeyDictionary()


async def record_sent(
    session: object, name: object, arguments: object, send: Callable[[], Awaitable[Any]]
) -> Any:
    if (sent := sent_names.get()) is not None:
        sent.add(str(name))
    layer = _begin(session, str(name), arguments)
    if layer is None or layer.call is None:
        return await send()
    # A proxy's requests go to another server, so they say nothing of who calls this one.
    if SERVER not in layer.call.layers:
        awaited[layer] = str(name)
    try:
        return await observe(layer, send, partial(_interpret, layer, session, str(name)))
    finally:
        awaited.pop(layer, None)


def record_unsent(name: object, arguments: object, error: Exception) -> None:
    if (layer := _begin(None, str(name), arguments)) is not None:
        end(layer, Ending(error=error))


@guarded
def _begin(session: object, name: str, arguments: object) -> Handle | None:
    if (outer := enclosing_call()) is not None:
        if CLIENT in outer.layers:
            return None  # The middleware and `instrument()` both see this request.
        if _only_forwards(outer.tool, name):
            name = outer.tool.called_as
    origin = on_tool_span(Origin(framework=CLIENT))
    layer = start_call(
        name,
        arguments,
        function=REMOTE,
        mcp_server=name_in(
            getattr(session, "server_info", None) or (session and servers.get(session))
        ),
        mcp_client=name_in(getattr(session, "_client_info", None)),
        _origin=origin,
    )
    if origin.span is not None and not layer.is_outermost and layer.call and layer.call.span:
        # The client's span may have another tool name, and is exported before ours.
        origin.span.set_attribute(PART_OF_KEY, layer.call.builder.fields["id"])
    return layer


def _only_forwards(tool: Tool, name: str) -> bool:
    """Say whether the running tool is the MCP tool `name`, perhaps under another name."""
    if tool.framework == SERVER:
        return tool.function is None and tool.called_as.endswith(name)
    return str(getattr(tool.function, "__module__", "")).startswith(_ADAPTERS)


def _interpret(layer: Handle, session: object, name: str, ending: Ending) -> Ending | None:
    # Only now, since the SDK lists the tools during a first call if nobody has done so before.
    note_risk(layer, listed_risk(session, name))
    is_answered = ending.error is None
    ending = interpret_reply(ending) or ending
    if layer.is_outermost or layer.call is None:
        return ending
    # The outer call goes on through another round, and knows better why it was cancelled.
    goes_on = is_answered and ending.verdict is AWAITING_INPUT
    if goes_on or not isinstance(ending.error, Exception | None):
        return NO_NEWS
    if ending.result is NO_RESULT:
        return ending
    # An `error_if` of the outer tool replaces the rules, and is written for that tool's result.
    reply = opened(ending.result)
    if layer.call.options.error_if is not None and not (reply and reply.flagged):
        return NO_NEWS
    return ending._replace(verdict=judge_result(ending.result))
