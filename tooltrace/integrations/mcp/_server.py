"""Begins a call on the side that receives it, for every version of the MCP SDK."""

from typing import Any

from tooltrace._capture.handle import CallHandle, with_framework_span
from tooltrace._capture.origin import NO_ORIGIN
from tooltrace._guard import guarded
from tooltrace.integrations._definitions import describe
from tooltrace.integrations.mcp._sides import (
    SERVER,
    agent_servers,
    note_hints,
    note_listed_hints,
    server_origin,
)


def is_recorded_elsewhere(server: object) -> bool:
    """Say whether FastMCP's or the Claude Agent SDK's integration records this server's calls."""
    return type(server).__module__.startswith("fastmcp.") or server in agent_servers


@guarded
def start_served_call(
    call: CallHandle, server: Any, request: object, name: str, arguments: object
) -> None:
    """Start the call that `server` has received. `request` is the SDK's context."""
    manager = getattr(server, "_tool_manager", None)
    found = None if manager is None else manager.get_tool(name)
    about = (getattr(found, attribute, None) for attribute in ("description", "parameters", "fn"))
    origin = server_origin(server, request, name, with_framework_span(NO_ORIGIN))
    call.start(describe(SERVER, name, *about), arguments, origin)
    if found is None:
        note_listed_hints(call, server, name)
    else:
        note_hints(call, found)
