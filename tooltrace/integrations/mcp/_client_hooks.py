"""Hooks the MCP SDK's client for `instrument()`, in versions 1 and 2."""

from typing import Any

from tooltrace._guard import guarded
from tooltrace._rules.messages.parts import fields
from tooltrace.integrations._frameworks import is_older_than_major
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations.mcp import _tasks
from tooltrace.integrations.mcp._client import (
    record_sent_call,
    remember_received_listing,
    server_info_by_session,
)

_SESSION = "mcp.client.session:ClientSession"
_hooks = Hooks("mcp", used_by=f"{_SESSION}.__init__")


@_hooks.around(f"{_SESSION}.call_tool")
async def _around_sending(proceed: Proceed, self: object, name: str, arguments: object) -> Any:
    """Record a call in `call_tool`, which every client's calls pass, FastMCP's included.

    A client middleware could do the same, but would turn the SDK's response cache off.
    """
    return await (
        record_sent_call(self, name, arguments, proceed) if _hooks.is_instrumented else proceed()
    )


@_hooks.around(f"{_SESSION}.__aexit__")
async def _around_closing(proceed: Proceed, self: object) -> Any:
    _tasks.client_tasks.on_session_closed(self)
    return await proceed()


async def _send_request(proceed: Proceed, session: object, method: object, params: object) -> Any:
    """Send a request, and record it if it starts a task or asks about one.

    Neither kind passes through `call_tool`.
    """
    asked = fields(params) if method == "tools/call" and _hooks.is_instrumented else {}
    if asked.get("task") is not None:
        return await record_sent_call(session, asked.get("name"), asked.get("arguments"), proceed)
    return await _tasks.observe_request(_tasks.client_tasks, session, method, params, proceed)


if is_older_than_major("mcp", 2):

    @_hooks.around(f"{_SESSION}.initialize")
    async def _around_initialize(proceed: Proceed, self: object) -> Any:
        result = await proceed()
        guarded(server_info_by_session.__setitem__)(self, getattr(result, "serverInfo", None))
        return result

    @_hooks.around(f"{_SESSION}.list_tools")
    async def _around_list_tools(proceed: Proceed, self: object) -> Any:
        result = await proceed()
        remember_received_listing(self, result, is_recorded=_hooks.is_instrumented)
        return result

    @_hooks.around(f"{_SESSION}.send_request")
    async def _around_typed_request(proceed: Proceed, self: object, request: object) -> Any:
        return await _send_request(proceed, self, *_tasks.method_and_params(request))

    @_hooks.around(f"{_SESSION}._received_notification")
    async def _around_typed_notification(
        proceed: Proceed, self: object, notification: object
    ) -> Any:
        _tasks.observe_notification(
            _tasks.client_tasks, self, *_tasks.method_and_params(notification)
        )
        return await proceed()

else:

    @_hooks.around(f"{_SESSION}._absorb_tool_listing")
    def _around_listing(proceed: Proceed, self: object, result: object) -> Any:
        """Keep a list of tools, whether it came from the server or from the response cache."""
        remember_received_listing(self, result, is_recorded=_hooks.is_instrumented)
        return proceed()

    @_hooks.around(f"{_SESSION}._request_raw")
    async def _around_request(proceed: Proceed, self: object, data: Any) -> Any:
        return await _send_request(proceed, self, data.get("method"), data.get("params"))

    @_hooks.around(f"{_SESSION}._on_notify")
    async def _around_notification(
        proceed: Proceed, self: object, method: str, params: object
    ) -> Any:
        _tasks.observe_notification(_tasks.client_tasks, self, method, params)
        return await proceed()

    @_hooks.around("mcp.client.client:Client.call_tool")
    async def _around_polling(proceed: Proceed) -> Any:
        with _tasks.end_tasks_on_error():
            return await proceed()
