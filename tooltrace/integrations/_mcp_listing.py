"""Keeps what the replies to `tools/list` say in one MCP session, and records them as an offer."""

from typing import NamedTuple

from tooltrace._capture.offers import record_offer
from tooltrace._model.catalogue import MAX_TOOLS
from tooltrace._rules.history import RecentCache
from tooltrace._rules.messages import ToolDefinition
from tooltrace._rules.messages.mcp import hints_of
from tooltrace._rules.messages.parts import each_fields, fields, make_definition
from tooltrace._rules.records import CallContext


class ListedTool(NamedTuple):
    """A tool from `tools/list`, with the record fields that its annotations give."""

    definition: ToolDefinition
    hints: CallContext


class McpToolListing:
    """The tools that one MCP session has listed, by name."""

    def __init__(self) -> None:
        self.tools: RecentCache[ListedTool] = RecentCache(MAX_TOOLS)
        # The earlier pages of a list that is not complete yet.
        self._pages: list[ToolDefinition] = []

    def add(self, reply: object, context: CallContext | None) -> None:
        """Add one page of a `tools/list` reply. With a `context`, record the pages so far."""
        page, definitions = fields(reply), self._pages
        for tool in each_fields(page.get("tools")):
            # Since mcp 2, the SDK's objects have their fields in snake case.
            definition = make_definition(tool, tool.get("inputSchema") or tool.get("input_schema"))
            self.tools.put(definition.name, ListedTool(definition, hints_of(tool)))
            definitions.append(definition)
        has_next_page = page.get("nextCursor") or page.get("next_cursor")
        self._pages = definitions[-MAX_TOOLS:] if has_next_page else []
        if context is not None:
            record_offer(definitions, context, is_listing=True)
