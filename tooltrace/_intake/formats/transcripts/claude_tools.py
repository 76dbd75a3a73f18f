"""Follows which tools Claude Code offers its model, as far as a transcript says.

Deferred tools are listed by name. Recent versions also write each request's definitions.
"""

from tooltrace._intake.formats.transcripts.transcript import mcp_server_of
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.messages import ToolDefinition
from tooltrace._rules.messages.parts import Fields, as_sequence, fields, text

# The loaded tools and the deferred ones.
OfferedTools = tuple[list[ToolDefinition], list[ToolDefinition]]
# This only switches on the API's handling of deferred tools, and cannot be called.
_PLACEHOLDER = "DeferredToolPlaceholder"


class ClaudeTools:
    """Tracks the tools on offer. `offered` is None until the transcript has named any."""

    def __init__(self) -> None:
        self.offered: OfferedTools | None = None
        self._deferred_names: dict[str, None] = {}
        # The tools of each kind of request by its hash, and the hash of the latest request's.
        self._shapes: dict[str | None, OfferedTools] = {}
        self._shape: str | None = None

    def read(self, line: Fields) -> None:
        """Update the tools from a line about a request, or about the deferred tools."""
        kind, shape = line.get("type"), text(line.get("shapeHash"))
        if kind == "api-request-shape":
            loaded, deferred = read_definitions(as_sequence(fields(line.get("shape")).get("tools")))
            # A request without tools asks for a title or a summary.
            if loaded:
                self._shapes[shape] = loaded, deferred
        elif kind == "api-request" and shape != self._shape and shape in self._shapes:
            self._shape = shape
            self._update()
        elif (change := fields(line.get("attachment"))).get("type") == "deferred_tools_delta":
            for key in ("removedNames", "addedNames", "readdedNames"):
                for name in filter(None, map(text, as_sequence(change.get(key)))):
                    if key == "removedNames":
                        self._deferred_names.pop(name, None)
                    else:
                        self._deferred_names[name] = None
            self._update()

    def _update(self) -> None:
        """Rebuild `offered` from the latest request's tools and the deferred names."""
        loaded, deferred = self._shapes.get(self._shape, ([], []))
        deferred = [*deferred, *map(ToolDefinition, self._deferred_names)]
        self.offered = _with_servers(loaded), _with_servers(deferred)


def _with_servers(tools: list[ToolDefinition]) -> list[ToolDefinition]:
    """Return the callable tools, each with the MCP server that its name shows."""
    named = (tool for tool in tools if tool.name != _PLACEHOLDER)
    return [tool._replace(mcp_server=mcp_server_of(tool.name or "")) for tool in named]
