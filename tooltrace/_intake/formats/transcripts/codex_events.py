"""Codex's events that say how a command, a patch or an MCP call really ended."""

import re
from datetime import timedelta
from typing import NamedTuple

from tooltrace._intake.formats.transcripts.shell_commands import script_of
from tooltrace._intake.formats.transcripts.transcript import judge_answer
from tooltrace._rules.messages import ToolCallRequest, ToolCallResult
from tooltrace._rules.messages.parts import Fields, content_of, fields, text
from tooltrace._rules.outcomes import NO_RESULT, SUCCESS, Verdict
from tooltrace._rules.outcomes.shell import judge_exit
from tooltrace._rules.outcomes.verdict import REFUSED

# The kinds of `item_completed`, and the events that earlier versions write in their place.
_COMMANDS = ("CommandExecution", "exec_command_end")
_PATCHES = ("FileChange", "patch_apply_end")
_MCP_CALLS = ("McpToolCall", "mcp_tool_call_end")
# The user's own commands are no calls, and typing into a process repeats that process's end.
_NOT_CALLS = ("user_shell", "unified_exec_interaction")
_MAX_SECONDS = timedelta(days=365).total_seconds()


class CodexToolRun(NamedTuple):
    """One run of a tool, as an event reports it."""

    request: ToolCallRequest
    content: object
    has_failed: bool
    is_declined: bool
    seconds: float | None
    exit_code: int | None
    # The number by which later calls address a command that is still running.
    process_id: str | None

    def verdict(self, model_received: object = NO_RESULT) -> Verdict:
        """Judge the run. `model_received` is judged instead if the event has no output."""
        content = model_received if self.content is NO_RESULT else self.content
        if self.is_declined:
            return REFUSED
        if self.exit_code is not None and (self.exit_code or not self.has_failed):
            return judge_exit(self.exit_code, content if isinstance(content, str) else "")
        if self.has_failed or self.request.mcp_server:
            return judge_answer(ToolCallResult(None, content, self.has_failed))
        return SUCCESS


def parse_tool_run(event: Fields) -> CodexToolRun | None:
    """Return the run that an event reports, if it reports one."""
    item = fields(event.get("item")) if event.get("type") == "item_completed" else event
    kind, status, code = item.get("type"), item.get("status"), item.get("exit_code")
    request = ToolCallRequest(text(item.get("call_id") or item.get("id")), "")
    has_failed = status == "failed" or item.get("success") is False
    content: object
    if kind in _COMMANDS and item.get("source") not in _NOT_CALLS:
        request.name, request.given = "exec_command", {"cmd": script_of(item.get("command"))}
        content = item.get("aggregated_output")
    elif kind in _PATCHES:
        request.name, request.given = "apply_patch", {"changes": item.get("changes")}
        content = item.get("stderr") or item.get("stdout") or None
    elif kind in _MCP_CALLS:
        about = fields(item.get("invocation")) or item
        request.mcp_server, request.given = text(about.get("server")), about.get("arguments") or {}
        # This is the name that the model knows the tool by.
        server = re.sub(r"\W", "_", request.mcp_server or "")
        request.name = f"mcp__{server}__{text(about.get('tool'))}"
        content, is_error = _mcp_result(item)
        has_failed |= is_error
    elif kind == "DynamicToolCall":
        request.name, request.given = text(item.get("tool")) or "", item.get("arguments")
        content = item.get("error") or item.get("content_items")
    elif kind == "ImageView":
        request.name, request.given, content = "view_image", {"path": item.get("path")}, None
    else:
        return None
    return CodexToolRun(
        request,
        NO_RESULT if content is None else content,
        has_failed,
        status == "declined",
        _seconds(event, fields(item.get("duration"))),
        code if type(code) is int else None,
        text(item.get("process_id")),
    )


def _mcp_result(item: Fields) -> tuple[object, bool]:
    """Return what the server answered, or why it did not, and whether that is a failure."""
    result = fields(item.get("result"))
    if error := text(fields(item.get("error")).get("message") or result.get("Err")):
        # The last of a chain of causes says what happened.
        return error.rpartition("Caused by:\n")[2].strip(), True
    result = fields(result.get("Ok")) or result
    content = result.get("content") or result.get("structuredContent")
    return content_of(content) if content else None, result.get("isError") is True


def _seconds(event: Fields, duration: Fields) -> float | None:
    """Return a run's duration, from its own field or else the event's times, if it is plausible."""
    whole, nanos = duration.get("secs"), duration.get("nanos")
    start, end = event.get("started_at_ms"), event.get("completed_at_ms")
    if type(whole) is int and type(nanos) is int:
        nanos += whole * 10**9
    elif type(start) is int and type(end) is int:
        nanos = (end - start) * 10**6
    else:
        return None
    return nanos / 1e9 if 0 <= nanos < _MAX_SECONDS * 1e9 else None
