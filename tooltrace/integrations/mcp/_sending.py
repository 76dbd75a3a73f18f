"""The MCP SDK's client, under `instrument()`."""

from typing import Any

from tooltrace._guard import guarded
from tooltrace.integrations._frameworks import is_older
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations.mcp._client import record_sent, servers
from tooltrace.integrations.mcp._sides import remember_listing

_SESSION = "mcp.client.session:ClientSession"
_hooks = Hooks("mcp", used_by=f"{_SESSION}.__init__")


@_hooks.around(f"{_SESSION}.call_tool")
async def _around_sending(proceed: Proceed, self: object, name: str, arguments: object) -> Any:
    """Every client ends here, FastMCP's included, and no middleware turns its cache off."""
    return await (record_sent(self, name, arguments, proceed) if _hooks.everywhere else proceed())


if is_older("mcp", 2):

    @_hooks.around(f"{_SESSION}.initialize")
    async def _around_greeting(proceed: Proceed, self: object) -> Any:
        result = await proceed()
        guarded(servers.__setitem__)(self, getattr(result, "serverInfo", None))
        return result

    @_hooks.around(f"{_SESSION}.list_tools")
    async def _around_asking(proceed: Proceed, self: object) -> Any:
        result = await proceed()
        remember_listing(self, result)
        return result

else:

    @_hooks.around(f"{_SESSION}._absorb_tool_listing")
    def _around_listing(proceed: Proceed, self: object, result: object) -> Any:
        """A list of tools passes here whether it came from the server or the response cache."""
        remember_listing(self, result)
        return proceed()
