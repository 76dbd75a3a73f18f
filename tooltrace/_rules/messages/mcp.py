"""Reads MCP's messages, for the proxy and for both sides of the SDKs."""

from typing import Any

from tooltrace._rules.messages.parts import Fields, fields, text
from tooltrace._rules.outcomes import Ending
from tooltrace._rules.outcomes.mcp import judge_protocol_error, risk_from_annotations
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, MAX_MESSAGE
from tooltrace._rules.records import NO_CONTEXT, CallContext

# Where Claude Code and Codex put the id under which their transcripts have the call.
_TOOL_CALL_ID_KEYS = ("claudecode/toolUseId", "callId")
_DRAFT_TASK_KEY = "modelcontextprotocol.io/task"
_INTERNAL_ERROR = -32603


def to_wire_format(message: Any) -> Fields:
    """Return a message, or a part of one, as the dict that is sent over the wire."""
    if hasattr(message, "model_dump"):
        message = message.model_dump(by_alias=True, exclude_none=True)
    return fields(message)


def tool_call_id_in(meta: object) -> str | None:
    """Return the client's own id for a tool call, from the `_meta` of its request."""
    given = fields(meta)
    return next(filter(None, (text(given.get(key)) for key in _TOOL_CALL_ID_KEYS)), None)


def hints_of(tool: object) -> CallContext:
    """Return the fields that a tool's annotations give to the records of its calls."""
    given = (
        tool.get("annotations") if isinstance(tool, dict) else getattr(tool, "annotations", None)
    )
    if not (stated := to_wire_format(given)):
        return NO_CONTEXT
    is_idempotent = stated.get("idempotentHint") is True
    return CallContext(risk=risk_from_annotations(stated), idempotent=is_idempotent or None)


def accepted_task(result: object) -> Fields | None:
    """Return the task, if that is what the server has answered a `tools/call` with."""
    result = getattr(result, "root", result)
    # Most results end here, and so are never copied.
    if type(result) is not dict and getattr(result, "content", None):
        return None
    sent = to_wire_format(result)
    # These are the forms of 2026-07-28, of 2025-11-25, and of the draft that FastMCP 2 follows.
    task = sent if sent.get("resultType") == "task" else fields(sent.get("task"))
    task = task or fields(fields(sent.get("_meta")).get(_DRAFT_TASK_KEY))
    return task if text(task.get("taskId")) else None


def ending_in(reply: Fields) -> Ending:
    """Return how a call ended, from the `result` or `error` of a reply or of a finished task."""
    if (error := reply.get("error")) is not None:
        given = fields(error) or {"message": error}
        code = given["code"] if type(given.get("code")) is int else _INTERNAL_ERROR
        message = (text(given.get("message")) or "")[:MAX_MESSAGE]
        return Ending(verdict=judge_protocol_error(code, message))
    result = fields(reply.get("result"))
    if result.get("resultType") == "input_required":
        return Ending(verdict=AWAITING_INPUT)
    is_error = result.get("isError") is True
    # Keep only the keys that reach the model. With any other, the rules would not recognise the
    # dict as an MCP result.
    shown = {"content": result.get("content") or [], "isError": is_error}
    shown["structuredContent"] = result.get("structuredContent")
    return Ending(shown, is_error=is_error)
