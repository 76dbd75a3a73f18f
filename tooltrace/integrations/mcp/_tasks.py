"""Passes the MCP SDK's messages about tasks to the client's or the server's `TaskTracker`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tooltrace._capture import runtime
from tooltrace._capture.handle import CallHandle
from tooltrace._guard import guarded, ignoring
from tooltrace._rules.messages.mcp import accepted_task, to_wire_format
from tooltrace._rules.outcomes import Ending
from tooltrace.integrations._frameworks import is_older_than_major
from tooltrace.integrations._mcp_tasks import TASK_METHODS, Task, TaskTracker
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

# A client raises these itself, when it loses its connection or stops waiting for one reply.
_CLIENTS_OWN_CODES = (-32000, -32001, 408)
# The tasks that the client's call in progress has been given, and is polling.
_polled_tasks: ContextVar[list[Task] | None] = ContextVar("tooltrace_mcp_polled", default=None)


def _call_later(seconds: float, function: Callable[[], None]) -> None:
    with ignoring(RuntimeError):  # Under Trio, the call ends with the next task or the session.
        asyncio.get_running_loop().call_later(seconds, function)


client_tasks, server_tasks = TaskTracker(_call_later), TaskTracker(_call_later)
# Left open at exit, their calls would be taken for the cause of this process's death.
runtime.before_close.extend((client_tasks.close, server_tasks.close))


@guarded
def follow_if_task(tasks: TaskTracker, session: object, call: CallHandle, result: object) -> None:
    """Give the call to `tasks` if its result is a task. Ending `call` then does nothing."""
    if call.is_outermost and (accepted := accepted_task(result)) is not None:
        task = tasks.follow(_connection_of(session), accepted, call.detach())
        if (
            task is not None
            and tasks is client_tasks
            and (polled := _polled_tasks.get()) is not None
        ):
            polled.append(task)


@contextmanager
def end_tasks_on_error() -> Iterator[None]:
    """If the block raises, end the calls of the tasks that the client was given inside it.

    It goes around a client's method that polls a task until it is done, and that may give up.
    """
    polled: list[Task] = []
    try:
        with scoped_value(_polled_tasks, polled):
            yield
    except BaseException as error:
        for task in polled:
            client_tasks.end(task, Ending(error=error))
        raise


async def observe_request(
    tasks: TaskTracker,
    session: object,
    method: object,
    params: object,
    run: Callable[[], Awaitable[Any]],
) -> Any:
    """Await a request's result, and show it to `tasks` if the request is about one."""
    if not (tasks and str(method).startswith(TASK_METHODS)):
        return await run()
    try:
        result = await run()
    except Exception as error:
        refusal = getattr(error, "error", None)
        code = getattr(refusal, "code", None)
        if code is not None and not (tasks is client_tasks and code in _CLIENTS_OWN_CODES):
            _observe_reply(tasks, session, method, params, "error", refusal)
        raise
    _observe_reply(tasks, session, method, params, "result", result)
    return result


@guarded
def _observe_reply(
    tasks: TaskTracker, session: object, method: object, params: object, key: str, value: object
) -> None:
    """Show a reply to `tasks`. `key` says whether `value` is its "result" or its "error"."""
    tasks.on_reply(
        _connection_of(session), str(method), to_wire_format(params), {key: to_wire_format(value)}
    )


@guarded
def observe_notification(
    tasks: TaskTracker, session: object, method: object, params: object
) -> None:
    """Show a notification to `tasks` if it is about a task."""
    if str(method).startswith(TASK_METHODS):
        tasks.on_notification(_connection_of(session), to_wire_format(params))


def method_and_params(message: object) -> tuple[object, object]:
    """Take apart a request or notification of mcp 1, which may be wrapped in a union."""
    message = getattr(message, "root", message)
    return getattr(message, "method", None), getattr(message, "params", None)


def _connection_of(session: object) -> object:
    """Return what identifies a connection. Since mcp 2, a server makes a session per request."""
    return getattr(session, "_connection", session)


def add_server_hooks(hooks: Hooks) -> None:
    """Add to `hooks` what follows the tasks of any server that is built on the SDK."""
    session = "mcp.server.session:ServerSession"
    if is_older_than_major("mcp", 2):
        hooks.around("mcp.shared.session:RequestResponder.respond")(_around_response)
        hooks.around(f"{session}.send_notification")(_around_typed_notification)
        hooks.around(f"{session}.__aexit__")(_around_session_end)
    else:
        hooks.around("mcp.server.runner:ServerRunner._on_request")(_around_request)
        hooks.around(f"{session}._notify_raw")(_around_notification)
        hooks.around("mcp.server.runner:aclose_shielded")(_around_connection_end)


async def _around_request(proceed: Proceed, self: object, method: str, params: object) -> Any:
    return await observe_request(
        server_tasks, getattr(self, "connection", None), method, params, proceed
    )


async def _around_notification(proceed: Proceed, self: object, method: str, params: object) -> Any:
    observe_notification(server_tasks, self, method, params)
    return await proceed()


async def _around_connection_end(proceed: Proceed, connection: object) -> Any:
    server_tasks.on_session_closed(connection)
    return await proceed()


async def _around_response(proceed: Proceed, self: object, response: object) -> Any:
    method, params = method_and_params(getattr(self, "request", None))
    if server_tasks and str(method).startswith(TASK_METHODS):
        key = "error" if type(response).__name__ == "ErrorData" else "result"
        _observe_reply(server_tasks, getattr(self, "_session", None), method, params, key, response)
    return await proceed()


async def _around_typed_notification(proceed: Proceed, self: object, notification: object) -> Any:
    observe_notification(server_tasks, self, *method_and_params(notification))
    return await proceed()


async def _around_session_end(proceed: Proceed, self: object) -> Any:
    server_tasks.on_session_closed(self)
    return await proceed()
