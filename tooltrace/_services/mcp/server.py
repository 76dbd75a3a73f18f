"""Runs the MCP server that offers `AssistantTools`."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from inspect import getdoc

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from tooltrace._errors import InputError
from tooltrace._instrument import uninstrument
from tooltrace._services.mcp.replies import NOTICE
from tooltrace._services.mcp.tools import AssistantTools
from tooltrace._store import Source

_READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)


def serve(source: Source) -> None:
    """Answer on standard input and output until the client leaves."""
    # A sitecustomize may have turned recording on, and these calls would pass for the agent's.
    uninstrument()
    server = MCPServer(
        "tooltrace",
        version=version("agent-tooltrace"),
        instructions="Shows how an LLM agent's tools behaved, from its recorded calls. Begin with "
        f"list_findings, and follow an example with get_call. {NOTICE}",
        log_level="WARNING",
    )
    tools = AssistantTools(source)
    for tool in (
        tools.list_findings,
        tools.list_tool_health,
        tools.list_tool_usage,
        tools.compare_releases,
        tools.list_errors,
        tools.list_calls,
        tools.get_call,
    ):
        server.add_tool(
            _with_tool_errors(tool),
            description=getdoc(tool),
            annotations=_READ_ONLY,
            structured_output=False,
        )
    server.run()


def _with_tool_errors(tool: Callable[..., str]) -> Callable[..., str]:
    """Wrap a tool to raise InputError as ToolError, the only error whose text the SDK passes on."""

    @wraps(tool)
    def call_tool(**arguments: object) -> str:
        try:
            return tool(**arguments)
        except InputError as error:
            raise ToolError(str(error)[:500]) from None

    return call_tool
