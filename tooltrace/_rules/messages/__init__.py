"""Finds tool calls and their results in the messages of a model's API, given as plain dicts."""

from tooltrace._rules.messages.pairing import CallAndResult, Pairing, pair, read_message
from tooltrace._rules.messages.parts import Answer, ToolCallRequest, ToolDefinition

__all__ = [
    "Answer",
    "CallAndResult",
    "Pairing",
    "ToolCallRequest",
    "ToolDefinition",
    "pair",
    "read_message",
]
