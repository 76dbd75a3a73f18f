"""Begins a call on the side that receives it, for every version of the MCP SDK."""

from typing import Any

from tooltrace._guard import guarded
from tooltrace.integrations._calls import NO_ORIGIN, Handle, on_tool_span, start_call
from tooltrace.integrations._observing import hosted
from tooltrace.integrations.mcp._sides import listed_risk, note_risk, served_by, stated_risk


def is_recorded_elsewhere(server: object) -> bool:
    """FastMCP and the Claude Agent SDK build on this server, and their integrations know more."""
    return type(server).__module__.startswith("fastmcp.") or server in hosted


@guarded
def begin_served(server: Any, session: object, name: str, arguments: object) -> Handle:
    manager = getattr(server, "_tool_manager", None)
    found = None if manager is None else manager.get_tool(name)
    layer = start_call(
        name,
        arguments,
        description=getattr(found, "description", None),
        schema=getattr(found, "parameters", None),
        function=getattr(found, "fn", None),
        _origin=served_by(server, session, name, on_tool_span(NO_ORIGIN)),
    )
    note_risk(layer, listed_risk(server, name) if found is None else stated_risk(found))
    return layer
