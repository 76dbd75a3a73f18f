"""Adds up the tokens that tools spend on their definitions and on their results."""

from typing import NamedTuple

from tooltrace._analysis.catalogue.offers import known_sum
from tooltrace._analysis.catalogue.tools import ToolUse


class TokenUsage(NamedTuple):
    """The tokens of some tools together. A figure is None if none of them has it."""

    tools: list[ToolUse]
    definitions: int | None
    # The part of `definitions` that went to tools which were never chosen.
    unused_definitions: int | None
    results: int | None

    @property
    def unused(self) -> list[ToolUse]:
        """The tools that were never chosen, the costliest first."""
        idle = [tool for tool in self.tools if not tool.calls]
        return sorted(idle, key=lambda tool: -(tool.total_definition_tokens or 0))

    @property
    def without_size(self) -> list[ToolUse]:
        """The tools for which it is not known what their definitions cost."""
        return [tool for tool in self.tools if tool.total_definition_tokens is None]

    @property
    def total(self) -> int:
        return (self.definitions or 0) + (self.results or 0)


def token_usage(tools: list[ToolUse]) -> TokenUsage:
    """Add up the tools' tokens."""
    return TokenUsage(
        tools,
        known_sum(tool.total_definition_tokens for tool in tools),
        known_sum(tool.total_definition_tokens for tool in tools if not tool.calls),
        known_sum(tool.output_tokens for tool in tools),
    )


def costliest_first(tools: list[ToolUse]) -> list[ToolUse]:
    return sorted(tools, key=lambda tool: (-token_usage([tool]).total, -tool.calls))


def split_costliest(tools: list[ToolUse], count: int) -> tuple[list[TokenUsage], TokenUsage]:
    """Return the token usage of each of the `count` costliest tools, and that of the rest."""
    ranked = costliest_first(tools)
    each = [token_usage([tool]) for tool in ranked[:count]]
    return [own for own in each if own.total], token_usage(ranked[count:])
