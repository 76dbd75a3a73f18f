"""Finds tool calls and their results in the messages of a model's API, given as plain dicts."""

from tooltrace._rules.messages.pairing import CallAndResult, Pairing, pair_calls, read_message
from tooltrace._rules.messages.parts import ToolCallRequest, ToolCallResult, ToolDefinition

__all__ = [
    "CallAndResult",
    "Pairing",
    "ToolCallRequest",
    "ToolCallResult",
    "ToolDefinition",
    "pair_calls",
    "read_message",
]
