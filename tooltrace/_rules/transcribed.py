"""A call that was read from a transcript, and the id that every copy of the transcript gives it."""

import re
from hashlib import blake2b

import msgspec

from tooltrace._model.record import CallRecord

# Some servers number their calls, as `call_0` or `functions.read:3`, afresh in each conversation.
_RANDOM = re.compile(r"^toolu_|[A-Za-z0-9]{16}|[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
# The attribute that names a shell call's program. It comes from the arguments, so it is content.
COMMAND = "command"
# On an MCP server's own record of a call, the name that the agent's transcript has for the server.
MCP_ALIAS = "mcp_alias"


class TranscriptRecord(msgspec.Struct, gc=False):
    """A call's record, which replaces what an earlier import made of the call."""

    record: CallRecord
    # The id of the record that may have stood for this call and others, such as their script's.
    former_id: str | None = None


def is_random_call_id(tool_call_id: str | None) -> bool:
    """Say whether a model's id for a call is one that no other call has."""
    return bool(_RANDOM.search(tool_call_id or ""))


def record_id(*parts: object) -> str:
    """Return the id of the call that `parts` identify. Stores hold these, so it never changes."""
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def is_transcribed(id: str, tool_call_id: str, tool: str) -> bool:
    """Say whether a stored call with a random `tool_call_id` came from a transcript."""
    return id in (record_id(tool_call_id), record_id(tool_call_id, tool))
