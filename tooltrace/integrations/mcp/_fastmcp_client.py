"""FastMCP's client fails by itself once its connection is lost, and the MCP SDK sees no call."""

from typing import Any

from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp._client import record_unsent_call, sent_names
from tooltrace.integrations.mcp._tasks import end_tasks_on_error

_hooks = Hooks("fastmcp", used_by="fastmcp.client.client:Client.__aenter__")


@_hooks.around("fastmcp.client.client:Client.call_tool_mcp")
async def _around_sending(proceed: Proceed, name: str, arguments: object) -> Any:
    if not _hooks.everywhere:
        return await proceed()
    sent: set[str] = set()
    try:
        with scoped_value(sent_names, sent), end_tasks_on_error():
            return await proceed()
    except Exception as error:
        if not sent:
            record_unsent_call(name, arguments, error)
        raise
