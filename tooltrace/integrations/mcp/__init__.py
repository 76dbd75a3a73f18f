"""The MCP SDK. Add `ToolTraceMiddleware()` to a server, or use `instrument()`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import mcp  # noqa: F401

from tooltrace._capture.handle import CallHandle
from tooltrace._guard import guarded
from tooltrace._rules.outcomes import Ending, judge_bad_arguments
from tooltrace._rules.outcomes.verdict import UNKNOWN
from tooltrace.integrations._frameworks import is_older_than_major
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp import _tasks, _version1
from tooltrace.integrations.mcp._client import record_sent_call, remember_received_listing
from tooltrace.integrations.mcp._server import is_recorded_elsewhere, start_served_call
from tooltrace.integrations.mcp._sides import (
    interpret_reply,
    remember_served_listing,
)

__all__ = ["ToolTraceClientMiddleware", "ToolTraceMiddleware"]

_CALL, _LIST = "tools/call", "tools/list"
_Next = Callable[[Any], Awaitable[Any]]
_since_2 = Hooks("mcp", used_by="mcp.server:Server.create_initialization_options")
_hooks = _version1.hooks if is_older_than_major("mcp", 2) else _since_2
_tasks.add_server_hooks(_hooks)


class ToolTraceMiddleware:
    """Records every tool call that a server receives.

    Put it first in the server's `middleware`, so that it also sees what the others refuse or retry.
    """

    def __init__(self) -> None:
        _hooks.attach()

    async def __call__(self, ctx: Any, call_next: _Next) -> Any:
        return await _serve(call_next, ctx)


class ToolTraceClientMiddleware:
    """Records every tool call that a client sends.

    Like any client middleware it turns the default response cache off; `instrument()` does not.
    """

    async def __call__(self, message: Any, call_next: _Next) -> Any:
        params, session = _params_of_call(message), getattr(message, "context", None)
        send = partial(call_next, message)
        if params is not None:
            return await record_sent_call(session, params["name"], params.get("arguments"), send)
        method, params = _tasks.method_and_params(message)
        reply = await _tasks.observe_request(_tasks.client_tasks, session, method, params, send)
        if method == _LIST and not _hooks.is_instrumented:
            remember_received_listing(session, reply, is_recorded=True)
        return reply


class _ServerMessage:
    """One message to a server, shared by tooltrace's layers so that only the first records it."""

    call: CallHandle | None = None
    is_listing = False

    def __init__(self, server: Any) -> None:
        self.server = server


_request: ContextVar[_ServerMessage | None] = ContextVar("tooltrace_mcp_request", default=None)


async def _serve(call_next: _Next, ctx: Any) -> Any:
    """Pass a message on to the rest of the server, and record it if it calls or lists tools."""
    request = _request.get() or _ServerMessage(None)
    call = _start_if_tool_call(request, ctx)
    if call is None:
        return await _serve_other_message(call_next, ctx, request)

    async def serve_and_follow() -> Any:
        result = await call_next(ctx)
        _tasks.follow_if_task(_tasks.server_tasks, getattr(ctx, "session", None), call, result)
        return result

    with scoped_value(_request, request):
        return await call.run(serve_and_follow)


async def _serve_other_message(call_next: _Next, ctx: Any, request: _ServerMessage) -> Any:
    """Pass on a message that starts no call here, and record the reply to a `tools/list`."""
    should_record = not (request.is_listing or is_recorded_elsewhere(request.server))
    if getattr(ctx, "method", None) != _LIST or not should_record:
        return await call_next(ctx)
    request.is_listing = True
    reply = await call_next(ctx)
    remember_served_listing(request.server, ctx, reply)
    return reply


@guarded
def _start_if_tool_call(request: _ServerMessage, ctx: Any) -> CallHandle | None:
    """Start and return the message's call, unless it is no tool call or another layer has it."""
    params = _params_of_call(ctx)
    server = request.server
    if params is None or request.call or is_recorded_elsewhere(server):
        return None
    # An `MCPServer` hands its low-level server this method of its own.
    owner = getattr(getattr(server, "get_tool_input_schema", None), "__self__", server)
    call = request.call = CallHandle(interpret_reply)
    start_served_call(call, owner, ctx, params["name"], params.get("arguments"))
    return call


@guarded
def _params_of_call(message: Any) -> Any:
    """Return the parameters of a `tools/call` that names a tool, or None for any other message."""
    params = message.params if message.method == _CALL else None
    return params if params and isinstance(params.get("name"), str) else None


def _interpret_tool(ending: Ending) -> Ending | None:
    """Map the errors of `MCPServer.call_tool` for bad arguments and unknown names to verdicts."""
    error = ending.error
    # Its subclass for a crash also carries validation errors, but those come from the body.
    if type(error).__name__ == "ToolError" and error is not None:
        if type(error.__cause__).__name__ == "ValidationError":
            return Ending(verdict=judge_bad_arguments(error))
        if error.__cause__ is None and str(error).startswith("Unknown tool"):
            return Ending(verdict=UNKNOWN._replace(message=str(error)))
    return interpret_reply(ending) if error is None else None


@_since_2.around("mcp.server.runner:ServerRunner._compose_server_middleware")
def _around_middleware(proceed: Proceed, self: Any, inner: _Next) -> _Next:
    """Tell the layers which server this is, and add an innermost layer as a fallback."""
    chain = proceed(inner=partial(_serve, inner)) if _hooks.is_instrumented else proceed()
    request = _ServerMessage(getattr(self, "server", None))

    async def handle(ctx: Any) -> Any:
        with scoped_value(_request, request):
            return await chain(ctx)

    return handle


@_since_2.around("mcp.server._otel:OpenTelemetryMiddleware.__call__")
async def _inside_span(proceed: Proceed, call_next: _Next) -> Any:
    """Record from here, the outermost place that is still inside the SDK's span."""
    return await (
        proceed(call_next=partial(_serve, call_next)) if _hooks.is_instrumented else proceed()
    )


@_since_2.around("mcp.server.mcpserver.server:MCPServer.call_tool")
async def _around_tool(proceed: Proceed, self: Any, name: str, arguments: object) -> Any:
    """Record a run of the tool with its real exception, of which middleware gets only the text."""
    request, call = _request.get(), CallHandle(_interpret_tool)
    if request is not None and request.call is not None:
        call = request.call.attempt(_interpret_tool)
    elif _hooks.is_instrumented:
        start_served_call(call, self, None, name, arguments)
    with scoped_value(_request, None):
        return await call.run(proceed)
