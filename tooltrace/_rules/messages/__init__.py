"""Finds tool calls and their results in the messages of a model's API, given as plain dicts."""

from tooltrace._rules.messages.pairing import Pair, Pairing, pair, read_message
from tooltrace._rules.messages.parts import Answer, ToolCallRequest, ToolDefinition

__all__ = ["Answer", "Pair", "Pairing", "ToolCallRequest", "ToolDefinition", "pair", "read_message"]
