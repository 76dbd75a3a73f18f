"""The MCP SDK. Add `ToolTraceMiddleware()` to a server, or use `instrument()`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import mcp  # noqa: F401

from tooltrace._capture import recorder
from tooltrace._capture.call import Origin
from tooltrace._capture.outcomes import judge_bad_arguments
from tooltrace._capture.tool import Tool
from tooltrace.integrations import _observing as observing
from tooltrace.integrations._hooks import Hooks, Proceed, guarded
from tooltrace.integrations._mcp_client import record_sent
from tooltrace.integrations._mcp_sides import SERVER, interpret_reply, service_of
from tooltrace.integrations._observing import UNKNOWN, Ending, attempt_at, observe, setting

__all__ = ["ToolTraceClientMiddleware", "ToolTraceMiddleware"]

_CALL = "tools/call"
_DEFAULT_NAME = "mcp-server"
_Next = Callable[[Any], Awaitable[Any]]
_hooks = Hooks("mcp")
_install, _uninstall = _hooks.install, _hooks.uninstall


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
        params = _params_of_call(message)
        if params is None:
            return await call_next(message)
        send = partial(call_next, message)
        return await record_sent(params["name"], params.get("arguments"), send)


class _Request:
    """One message to a server. The first of our layers that sees it records it."""

    layer: recorder.Layer | None = None

    def __init__(self, server: Any) -> None:
        self.server = server


_request: ContextVar[_Request | None] = ContextVar("tooltrace_mcp_request", default=None)


async def _serve(call_next: _Next, ctx: Any) -> Any:
    request = _request.get() or _Request(None)
    layer = _take(request, ctx)
    if layer is None:
        return await call_next(ctx)
    with setting(_request, request):
        return await observe(layer, partial(call_next, ctx), interpret_reply)


@guarded
def _take(request: _Request, ctx: Any) -> recorder.Layer | None:
    params = _params_of_call(ctx)
    server = request.server
    # FastMCP is built on this server, and its own integration knows more.
    if params is None or request.layer or type(server).__module__.startswith("fastmcp."):
        return None
    # An `MCPServer` hands its low-level server this method of its own.
    owner = getattr(getattr(server, "get_tool_input_schema", None), "__self__", server)
    request.layer = _begin(owner, params["name"], params.get("arguments"))
    return request.layer


@guarded
def _params_of_call(message: Any) -> Any:
    params = message.params if message.method == _CALL else None
    return params if params and isinstance(params.get("name"), str) else None


@guarded
def _begin(server: Any, name: str, arguments: object) -> recorder.Layer | None:
    origin = observing.on_tool_span(Origin())
    manager = getattr(server, "_tool_manager", None)
    found = None if manager is None else manager.get_tool(name)
    if found is None:
        tool = Tool.of_framework(SERVER, name, exists=False)
    else:
        tool = observing.describe(SERVER, name, found.description, found.parameters, found.fn)
    server_name = getattr(server, "name", None)
    service = service_of(None if server_name == _DEFAULT_NAME else server_name, name)
    origin = origin._replace(service=service)
    return recorder.begin(tool, observing.parsed(arguments) or {}, origin, may_join=False)


def _interpret_tool(ending: Ending) -> Ending | None:
    error = ending.error
    # Its subclass for a crash also carries validation errors, but those come from the body.
    if type(error).__name__ == "ToolError" and error is not None:
        if type(error.__cause__).__name__ == "ValidationError":
            return Ending(verdict=judge_bad_arguments(error))
        if error.__cause__ is None and str(error).startswith("Unknown tool"):
            return Ending(verdict=UNKNOWN._replace(message=str(error)))
    return interpret_reply(ending) if error is None else None


@_hooks.around("mcp.server.runner:ServerRunner._compose_server_middleware")
def _around_middleware(proceed: Proceed, self: Any, inner: _Next) -> _Next:
    """Tell the layers which server this is. The innermost records if none further out did."""
    chain = proceed(inner=partial(_serve, inner)) if _hooks.everywhere else proceed()
    request = _Request(getattr(self, "server", None))

    async def handle(ctx: Any) -> Any:
        with setting(_request, request):
            return await chain(ctx)

    return handle


@_hooks.around("mcp.server._otel:OpenTelemetryMiddleware.__call__")
async def _inside_span(proceed: Proceed, call_next: _Next) -> Any:
    """This is the outermost place that is still inside the SDK's span."""
    return await (proceed(call_next=partial(_serve, call_next)) if _hooks.everywhere else proceed())


@_hooks.around("mcp.server.mcpserver.server:MCPServer.call_tool")
async def _around_tool(proceed: Proceed, self: Any, name: str, arguments: object) -> Any:
    """Middleware gets only the text of a failure. The exception is still to be had here."""
    request = _request.get()
    if request is not None and request.layer is not None:
        layer = attempt_at(request.layer)
    else:
        layer = _begin(self, name, arguments) if _hooks.everywhere else None
    with setting(_request, None):
        return await observe(layer, proceed, _interpret_tool)


@_hooks.around("mcp.client.session:ClientSession.call_tool")
async def _around_sending(proceed: Proceed, name: str, arguments: object) -> Any:
    """Every client ends here, FastMCP's included, and no middleware turns its cache off."""
    return await (record_sent(name, arguments, proceed) if _hooks.everywhere else proceed())
