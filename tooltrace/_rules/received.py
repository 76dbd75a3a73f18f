"""The calls that a reader of spans or files hands to the store."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.record import CallRecord
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR

# These attributes of a record say which tracer saw the call, and from which side.
SCOPE_ATTRIBUTE = "otel.scope.name"
KIND_ATTRIBUTE = "otel.span.kind"
# Error types that only carry a message, and say nothing of the cause.
CARRIERS = frozenset({"Error", "ToolError", "ToolException", "McpError", "MCPError"})
VAGUE_TYPES = CARRIERS | {"tool_error", RETURNED_ERROR}


class ReceivedCall(msgspec.Struct, gc=False):
    """A call as one span reports it, before it is compared with any other span."""

    record: CallRecord
    # The ids of the spans above it, nearest first, as far as its export shows them.
    ancestors: tuple[str, ...] = ()
    # Equal for calls that the model asked for together.
    turn: str | None = None
    # The record already holds its links to other calls, and no other span reports the same call.
    is_final: bool = False


class ConvertedSpans(NamedTuple):
    """The calls and offers that were found in a batch of spans, and what was left out."""

    calls: list[ReceivedCall]
    # The number of spans about something other than a tool.
    ignored: int
    # The reason for each tool span that was rejected.
    rejections: list[str]
    # What the spans say that models were offered.
    catalogue: Sequence[CatalogueEntry] = ()
