"""Reads MCP's messages, for the proxy and for both sides of the SDKs."""

from tooltrace._rules.messages.parts import fields, text

# Where Claude Code and Codex put the id under which their transcripts have the call.
_TOOL_CALL_ID_KEYS = ("claudecode/toolUseId", "callId")


def tool_call_id_in(meta: object) -> str | None:
    """Return the client's own id for a tool call, from the `_meta` of its request."""
    given = fields(meta)
    return next(filter(None, (text(given.get(key)) for key in _TOOL_CALL_ID_KEYS)), None)
