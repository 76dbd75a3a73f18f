"""FastMCP. Add `ToolTraceMiddleware()` to a server, or use `instrument()`.

Its client is recorded by the integration for the MCP SDK, which it is built on.
"""

import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from traceback import walk_tb
from typing import Any

from fastmcp.server.middleware import Middleware
from msgspec.structs import replace

from tooltrace._capture.handle import CallHandle, with_framework_span
from tooltrace._capture.origin import NO_ORIGIN, Origin
from tooltrace._clock import perf_counter
from tooltrace._config.options import NO_OPTIONS
from tooltrace._config.tools import Tool, strictest_privacy, traced_tool_of
from tooltrace._guard import guarded
from tooltrace._rules.messages.mcp import accepted_task
from tooltrace._rules.outcomes import Ending, judge_bad_arguments
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, REFUSED, UNKNOWN
from tooltrace.integrations._definitions import REMOTE, describe
from tooltrace.integrations._frameworks import is_older_than_major
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp import _tasks
from tooltrace.integrations.mcp._sides import (
    SERVER,
    note_hints,
    note_listed_hints,
    remember_served_listing,
    server_origin,
)

__all__ = ["ToolTraceMiddleware"]

_SERVER = "fastmcp.server.server:FastMCP"
_LIST = "tools/list"
_since_3 = Hooks("fastmcp", used_by=f"{_SERVER}.__init__")
_before_3 = Hooks("fastmcp", used_by=f"{_SERVER}.__init__")
_hooks = _before_3 if is_older_than_major("fastmcp", 3) else _since_3
_tasks.add_server_hooks(_hooks)
# FastMCP queues its tasks with this library, which only a server that has tasks imports.
_docket = Hooks("pydocket")


class ToolTraceMiddleware(Middleware):
    """Records every tool call that a server receives, those for mounted servers included.

    Put it first in the server's `middleware`, so that it also sees what the others refuse or retry.
    """

    def __init__(self) -> None:
        _hooks.attach()

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        return await _serve_call(_request_from_context(context), partial(call_next, context))

    async def on_list_tools(self, context: Any, call_next: Any) -> Any:
        server = getattr(context.fastmcp_context, "fastmcp", None)
        return await _serve_listing(server, partial(call_next, context))


class _FastMCPRequest:
    """A `tools/call` request on its way through a server's middleware to a tool.

    The call starts only when the request reaches the tool, whose options are then known. Looking
    the tool up sooner would run the server's providers and its access checks twice.
    """

    call: CallHandle | None = None
    reached_tool = False
    # It has become a task whose function is `traced`, so the worker that runs it records it.
    is_traced_task = False

    def __init__(self, server: Any, name: str, arguments: object) -> None:
        self.server = server
        self.name = name
        self._arguments = arguments
        self._origin = with_framework_span(NO_ORIGIN)
        self._began = perf_counter() - (self._origin.seconds_ago or 0)
        if "docket" in sys.modules:
            _docket.attach()

    @guarded
    def note_task_function(self, docket: Any, function: object) -> None:
        """Note whether a queued task's function, given as itself or by name, is `traced`."""
        self.is_traced_task = traced_tool_of(docket.tasks.get(function, function)) is not None

    @guarded
    def begin_tool_run(self, tool: Any) -> CallHandle:
        """Return the handle for one run of the tool, and start the call on the first run.

        `tool` is None if the server's tool object could not be found.
        """
        self.reached_tool = True
        if self.call is None:
            if tool is None:
                found = Tool(self.name, SERVER, [REMOTE], strictest_privacy())
            else:
                functions = _functions_of(tool)
                found = describe(SERVER, self.name, tool.description, tool.parameters, *functions)
            late = with_framework_span(NO_ORIGIN)
            # Called directly, the server opens its span only now, and ends it with the tool.
            is_direct = self._origin.span is None and late.span is not None
            call = self._start(found, late if is_direct else None)
            note_hints(call, tool)
            if is_direct:
                call.interpret = _interpret_tool
                return call
            self.call = call
        return self.call.attempt(_interpret_tool)

    @guarded
    def end(self, ending: Ending) -> None:
        """End the call with the server's answer, starting it first if no tool was reached."""
        if self.is_traced_task and self.call is None and accepted_task(ending.result):
            return
        interpret = _interpret_result if self.reached_tool else _interpret_unreached
        ending = interpret(ending) or ending
        if not self.reached_tool:
            # Middleware or a task answered, so the tool and its privacy options are unknown.
            is_unknown = ending.verdict is not None and ending.verdict.rule == UNKNOWN.rule
            options = NO_OPTIONS if is_unknown else strictest_privacy()
            self.call = self._start(Tool(self.name, SERVER, [REMOTE], options))
            note_listed_hints(self.call, self.server, self.name)
        if self.call is not None:
            session = getattr(_request_context(), "session", None)
            _tasks.follow_if_task(_tasks.server_tasks, session, self.call, ending.result)
            self.call.end(ending)

    def _start(self, tool: Tool, origin: Origin | None = None) -> CallHandle:
        """Start the call, dated from when the request arrived unless `origin` is given."""
        origin = origin or replace(self._origin, seconds_ago=perf_counter() - self._began)
        origin = server_origin(self.server, _request_context(), self.name, origin)
        return CallHandle().start(tool, self._arguments, origin)


_request: ContextVar[_FastMCPRequest | None] = ContextVar("tooltrace_fastmcp_request", default=None)
_is_listing = ContextVar("tooltrace_fastmcp_listing", default=False)


async def _serve_call(request: _FastMCPRequest | None, run: Callable[[], Awaitable[Any]]) -> Any:
    """Await `run()` and end the request's call with its outcome. None records nothing."""
    if request is None:
        return await run()
    try:
        with scoped_value(_request, request):
            result = await run()
    except BaseException as error:
        request.end(Ending(error=error))
        raise
    request.end(Ending(result))
    return result


async def _serve_listing(server: object, run: Callable[[], Awaitable[Any]]) -> Any:
    """Await the server's list of tools, and record it.

    One list passes here for each tooltrace layer and each mounted server. Only the outermost pass
    records it.
    """
    if _is_listing.get():
        return await run()
    with scoped_value(_is_listing, True):
        tools = await run()
    _record_listing(server, tools)
    return tools


@guarded
def _record_listing(server: object, tools: Any) -> None:
    """Record a server's list of tools as an offer, if a client asked for it."""
    request: Any = _request_context()
    # A program or a tool may list the tools too, and then no client has been offered them.
    if request is not None and getattr(request, "method", _LIST) == _LIST:
        listed = [
            {
                # Before version 3, only the key has the prefix of a mounted server.
                "name": tool.key if _hooks is _before_3 else tool.name,
                "description": tool.description,
                "inputSchema": tool.parameters,
                "annotations": tool.annotations,
            }
            for tool in tools
        ]
        remember_served_listing(server, request, {"tools": listed})


@guarded
def _request_from_context(context: Any, server: Any = None) -> _FastMCPRequest | None:
    """Return the request for a middleware's `tools/call` context, as `_new_request` does."""
    server = server or getattr(context.fastmcp_context, "fastmcp", None)
    return _new_request(server, context.message.name, context.message.arguments)


@guarded
def _new_request(server: Any, name: str, arguments: object) -> _FastMCPRequest | None:
    """Return a new request, or None if a layer further out is recording this call already.

    One call passes here for each tooltrace layer and each mounted server.
    """
    outer = _request.get()
    if outer is not None and (outer.server is not server or outer.name == name):
        return None
    return _FastMCPRequest(server, name, arguments)


def _functions_of(tool: Any) -> list[object]:
    """Return a tool's function, after those of any tools that it was transformed from."""
    parent = getattr(tool, "parent_tool", None)
    return [*([] if parent is None else _functions_of(parent)), getattr(tool, "fn", None)]


def _request_context() -> object:
    """Return the MCP SDK's context of the current request, or None outside a request."""
    context = getattr(sys.modules.get("fastmcp.server.dependencies"), "fastmcp_request_ctx", None)
    context = context or getattr(sys.modules.get("mcp.server.lowlevel.server"), "request_ctx", None)
    return context and context.get(None)


def _interpret_result(ending: Ending) -> Ending | None:
    """Treat a result that asks the client for input as a pause."""
    asks = type(ending.result).__name__ == "InputRequiredToolResult"
    return Ending(verdict=AWAITING_INPUT) if asks else None


def _interpret_tool(ending: Ending) -> Ending | None:
    """Tell bad arguments from an exception of the tool's body, for a call that reached its tool."""
    error = ending.error
    if error is None:
        return _interpret_result(ending)
    if _is_fastmcp_error(error, "_ToolBodyError"):
        return Ending(error=error.__cause__ or error)
    # The tool may have called another, whose bad arguments are then this one's own fault.
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    # Before version 4 the error is pydantic's own, and its title names the function's call.
    is_of_arguments = _is_fastmcp_error(error, "ValidationError") or (
        type(error).__name__ == "ValidationError"
        and str(getattr(error, "title", "")).startswith("call[")
    )
    if is_of_arguments and all(f.f_code is not _serve_call.__code__ for f in frames):
        return Ending(verdict=judge_bad_arguments(error))
    return None


def _interpret_unreached(ending: Ending) -> Ending | None:
    """Map FastMCP's errors to verdicts, for a call that never reached a tool."""
    error = ending.error
    if error is None:
        return _interpret_result(ending)
    if _is_fastmcp_error(error, "ValidationError"):
        return Ending(verdict=judge_bad_arguments(error))
    if _is_fastmcp_error(error, "NotFoundError", "DisabledError"):
        return Ending(verdict=UNKNOWN._replace(message=str(error)))
    if _is_fastmcp_error(error, "AuthorizationError", "RateLimitError"):
        return Ending(verdict=REFUSED._replace(message=str(error)))
    return None


def _is_fastmcp_error(error: BaseException, *names: str) -> bool:
    """Say whether `error` is an instance of one of FastMCP's classes with these names."""
    lineage = type(error).__mro__
    return any(cls.__name__ in names and cls.__module__.startswith("fastmcp.") for cls in lineage)


@_since_3.around(f"{_SERVER}.call_tool")
async def _around_middleware(
    proceed: Proceed, self: Any, name: str, arguments: object, run_middleware: bool | None
) -> Any:
    """Record a call from outside all of the server's middleware."""
    # The middleware's last step calls this again, perhaps with a name that it has changed.
    is_last_step = run_middleware is False and _request.get() is not None
    if is_last_step or not _hooks.is_instrumented:
        return await proceed()
    return await _serve_call(_new_request(self, name, arguments), proceed)


@_since_3.around(f"{_SERVER}.list_tools")
async def _around_listing(proceed: Proceed, self: object) -> Any:
    return await (_serve_listing(self, proceed) if _hooks.is_instrumented else proceed())


@_since_3.around("fastmcp.tools:Tool._run")
async def _around_tool(proceed: Proceed, self: Any) -> Any:
    """Record one run of the tool as an attempt of the current request's call."""
    request = _request.get()
    if request is None:
        return await proceed()
    with scoped_value(_request, None):
        return await (request.begin_tool_run(self) or CallHandle()).run(proceed)


@_before_3.around(f"{_SERVER}._apply_middleware")
async def _around_middleware_before_3(proceed: Proceed, self: Any, context: Any) -> Any:
    """Record a call or a listing from outside all of a FastMCP 2 server's middleware."""
    method = getattr(context, "method", None) if _hooks.is_instrumented else None
    if method == _LIST:
        return await _serve_listing(self, proceed)
    # For a mounted server, the context names the one that it is mounted on.
    return await _serve_call(
        _request_from_context(context, self) if method == "tools/call" else None, proceed
    )


@_before_3.around("fastmcp.tools.tool_manager:ToolManager.call_tool")
async def _around_tool_before_3(proceed: Proceed, self: Any, key: str) -> Any:
    # Not `get_tool`, which for a proxy asks the other server again.
    return await _around_tool(proceed, getattr(self, "_tools", {}).get(key))


@_docket.around("docket:Docket.add")
def _around_queueing(proceed: Proceed, self: object, function: object) -> Any:
    """Note whether the task that the current request queues has a `traced` function."""
    if (request := _request.get()) is not None:
        request.note_task_function(self, function)
    return proceed()


async def _around_task_before_3(
    proceed: Proceed, server: Any, tool_name: str, arguments: object
) -> Any:
    """Record a call that FastMCP 2 turns into a task, which it does without any middleware."""
    is_wanted = _hooks.is_instrumented or any(
        isinstance(layer, ToolTraceMiddleware) for layer in getattr(server, "middleware", ())
    )
    return await _serve_call(
        _new_request(server, tool_name, arguments) if is_wanted else None, proceed
    )


# Tasks came with FastMCP 2.14.
if hasattr(sys.modules.get("fastmcp.server.server"), "handle_tool_as_task"):
    _before_3.around("fastmcp.server.server:handle_tool_as_task")(_around_task_before_3)
