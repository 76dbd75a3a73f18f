"""Records servers on version 1 of the MCP SDK, which has no middleware, and on its own FastMCP."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial, update_wrapper
from typing import Any

from tooltrace._capture.handle import CallHandle
from tooltrace._guard import guarded, ignoring
from tooltrace._rules.outcomes import Ending, judge_bad_arguments, real_cause
from tooltrace._rules.outcomes.verdict import UNKNOWN
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp import _tasks
from tooltrace.integrations.mcp._server import is_recorded_elsewhere, start_served_call
from tooltrace.integrations.mcp._sides import interpret_reply, note_hints, remember_served_listing

_SERVER = "mcp.server.lowlevel.server:Server"
_BAD_INPUT = "Input validation error"
hooks = Hooks("mcp", used_by="mcp.server:Server.create_initialization_options")


class _ServedCall:
    """Keeps the exception of a call that a server received, before the SDK turns it into text."""

    error: BaseException | None = None
    is_about_input = reached_tool = False

    def __init__(self, name: str) -> None:
        self.name = name

    def interpret(self, ending: Ending) -> Ending | None:
        """Work out how the call ended from the handler's reply and any error that it handled."""
        result, error = getattr(ending.result, "root", ending.result), ending.error or self.error
        if error is None:
            return Ending(result)
        cause = real_cause(error)
        # The SDK's FastMCP names the model of a function's arguments so.
        is_of_arguments = str(getattr(cause, "title", "")).endswith("Arguments")
        if self.is_about_input or (is_of_arguments and cause is not error):
            return Ending(verdict=judge_bad_arguments(cause))
        if cause is error and str(error).startswith("Unknown tool"):
            return Ending(verdict=UNKNOWN._replace(message=str(error)))
        return interpret_reply(ending) or Ending(error=error)


_served_call: ContextVar[_ServedCall | None] = ContextVar("tooltrace_mcp1_call", default=None)


class _CallHandler:
    """Wraps a server's handler for `tools/call`, so that the call ends before its reply is sent."""

    def __init__(self, server: Any, handle: Callable[[Any], Awaitable[Any]]) -> None:
        update_wrapper(self, handle)
        self._server, self._handle, self._owner = server, handle, server
        with ignoring(Exception):
            # The SDK's FastMCP has registered a method of its own, and it knows the tools.
            owner = inspect.getclosurevars(handle).nonlocals["func"].__self__
            self._owner = owner if hasattr(owner, "_tool_manager") else server

    async def __call__(self, request: Any) -> Any:
        """Run the server's handler as the call, and hand the call over if it becomes a task."""
        if not hooks.is_instrumented:
            return await self._handle(request)
        name, context = request.params.name, _context_of(self._server)
        served = _ServedCall(name)
        call = CallHandle(served.interpret)

        async def handle_and_follow() -> Any:
            try:
                result = await self._handle(request)
            finally:
                # The hints are known only now: the server lists its tools during a first call.
                note_hints(call, getattr(self._server, "_tool_cache", {}).get(name))
            _tasks.follow_if_task(
                _tasks.server_tasks, getattr(context, "session", None), call, result
            )
            return result

        start_served_call(call, self._owner, context, name, request.params.arguments)
        with scoped_value(_served_call, served):
            return await call.run(handle_and_follow)


class _ListHandler:
    """Wraps a server's handler for `tools/list`, and records the reply."""

    def __init__(self, server: Any, handle: Callable[[Any], Awaitable[Any]]) -> None:
        update_wrapper(self, handle)
        self._server, self._handle = server, handle

    async def __call__(self, request: Any) -> Any:
        reply = await self._handle(request)
        # With no request, the server is only filling its own cache.
        if hooks.is_instrumented and request is not None:
            remember_served_listing(self._server, _context_of(self._server), reply)
        return reply


_HANDLERS = {"CallToolRequest": _CallHandler, "ListToolsRequest": _ListHandler}


def _context_of(server: Any) -> object:
    """Return the server's context of the current request, or None outside a request."""
    with ignoring(LookupError):
        return server.request_context
    return None


@guarded
def _wrap_handler(server: Any, kind: type) -> None:
    """Wrap the server's handler for this kind of request, unless it is wrapped already."""
    handle = server.request_handlers.get(kind)
    # Compare module names, so that a wrapper from before a reload is recognised too.
    is_wrapped = type(handle).__module__ == __name__
    if handle is not None and not is_wrapped and not is_recorded_elsewhere(server):
        server.request_handlers[kind] = _HANDLERS[kind.__name__](server, handle)


@hooks.around(f"{_SERVER}._handle_request")
async def _around_request(proceed: Proceed, self: Any, req: object) -> Any:
    if hooks.is_instrumented and type(req).__name__ in _HANDLERS:
        _wrap_handler(self, type(req))
    return await proceed()


@hooks.around(f"{_SERVER}._make_error_result")
def _around_failure(proceed: Proceed, error_message: str) -> Any:
    """Keep the exception that the SDK is about to turn into an error result."""
    if (served := _served_call.get()) is not None:
        served.error = sys.exception()
        served.is_about_input = str(error_message).startswith(_BAD_INPUT)
    return proceed()


@hooks.around("mcp.server.fastmcp.server:FastMCP.call_tool")
async def _around_tool(proceed: Proceed, self: Any, name: str, arguments: object) -> Any:
    """Record a call that a program or another tool makes directly, with no request."""
    served = _served_call.get()
    if served is not None and served.name == name and not served.reached_tool:
        served.reached_tool = True
        return await proceed()
    call = CallHandle(partial(_interpret_direct, _ServedCall(name)))
    if hooks.is_instrumented:
        start_served_call(call, self, None, name, arguments)
    return await call.run(proceed)


def _interpret_direct(served: _ServedCall, ending: Ending) -> Ending | None:
    """Work out how a call ended that was made directly, with no request."""
    # A tool with an output schema gives its content and its structured result.
    return Ending(ending.result[0]) if type(ending.result) is tuple else served.interpret(ending)
