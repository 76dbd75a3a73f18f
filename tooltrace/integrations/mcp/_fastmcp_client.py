"""Records the calls that FastMCP's client fails before sending, which the MCP SDK never sees.

That happens once the client has lost its connection.
"""

from typing import Any

from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations.mcp._client import record_unsent_call, sent_names
from tooltrace.integrations.mcp._tasks import end_tasks_on_error

_hooks = Hooks("fastmcp", used_by="fastmcp.client.client:Client.__aenter__")


@_hooks.around("fastmcp.client.client:Client.call_tool_mcp")
async def _around_sending(proceed: Proceed, name: str, arguments: object) -> Any:
    """Record a call that raises before the MCP SDK has been asked to send it."""
    if not _hooks.is_instrumented:
        return await proceed()
    sent: set[str] = set()
    try:
        with scoped_value(sent_names, sent), end_tasks_on_error():
            return await proceed()
    except Exception as error:
        if not sent:
            record_unsent_call(name, arguments, error)
        raise
