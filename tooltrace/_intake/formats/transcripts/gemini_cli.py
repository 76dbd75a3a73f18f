"""Gemini CLI's chats, from `~/.gemini/tmp`: one object, or a line for each change."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    Transcript,
    TranscriptCall,
    TranscriptFile,
    TranscriptItem,
    TranscriptResult,
    parse_time,
)
from tooltrace._model.record import Outcome
from tooltrace._rules.messages import ToolCallRequest, ToolCallResult
from tooltrace._rules.messages.parts import Fields, content_of, each_fields, fields, text
from tooltrace._rules.outcomes import NO_RESULT, SUCCESS, Verdict, judge_flagged
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.shell import judge_exit
from tooltrace._rules.records import NO_CONTEXT, CallContext
from tooltrace._rules.transcribed import record_id

_ENDED = ("success", "error", "cancelled")
_MCP_TITLE = re.compile(r" \((.+) MCP Server\)$")
# Gemini CLI's own ids have the tool's name and a random part. A shorter id is a server's counter.
_MIN_OWN_ID = 12
# These report each failure of their own in their status, and otherwise return what files hold.
_FILE_TOOLS = (
    *("read_file", "read_many_files", "list_directory", "glob", "grep_search"),
    *("search_file_content", "write_file", "replace", "read_background_output"),
)
_UNTRUSTED = re.compile(r"<untrusted_context[^>\n]{0,200}>\n?|\n?</untrusted_context>")
_MCP_FAILURE = re.compile(r"(?s)MCP tool '[^\n']*' reported tool error(?:.*? with response: )?(.*)")
_FOOTER = re.compile(
    r"(?:\nExit Code: (?:(?P<code>-?\d{1,10})|\(none\)))?(?:\nSignal: (?P<signal>\S+))?"
    r"(?:\nBackground PIDs: [^\n]*)?\nProcess Group PGID: [^\n]*\s*$"
)
_FOOTER_CHARS = 500
_MAX_PATH_BYTES = 4096


class GeminiCLI(Transcript):
    """Reads one chat of Gemini CLI. All its calls are yielded at the file's end."""

    NAME = "a chat of Gemini CLI"
    SERVICE = "gemini-cli"
    SHELLS = ("run_shell_command",)

    def __init__(self, source: TranscriptFile) -> None:
        super().__init__(source)
        self._context = NO_CONTEXT
        # A message is written again whenever it changes, so its calls wait for the end of the file.
        self._ended: dict[str, tuple[TranscriptCall, TranscriptResult]] = {}
        # When each call was first written, if that was before it ended.
        self._scheduled_at: dict[str, datetime] = {}

    @staticmethod
    def recognises(value: Fields) -> bool:
        return value.keys() >= {"sessionId", "projectHash"} or value.get("type") == "gemini"

    def read(self, value: Fields) -> Iterator[TranscriptItem]:
        if "sessionId" in value and self._context is NO_CONTEXT:
            agent = "subagent" if value.get("kind") == "subagent" else None
            self._context = CallContext(conversation_id=text(value["sessionId"]), agent=agent)
        restated = each_fields((fields(value.get("$set")) or value).get("messages"))
        for message in (value, *restated):
            for entry in each_fields(message.get("toolCalls")):
                self._read_tool_call(entry, message)
        return iter(())

    def finish(self) -> Iterator[TranscriptItem]:
        for call, result in self._ended.values():
            yield from self.end_call(call, result)

    def _read_tool_call(self, entry: Fields, message: Fields) -> None:
        """Keep the latest state of one entry in a message's `toolCalls`."""
        name, server = text(entry.get("name")), _MCP_TITLE.search(str(entry.get("displayName")))
        request = ToolCallRequest(text(entry.get("id")), name or "", entry.get("args"))
        request.mcp_server = server and server[1]
        is_own = len(request.id or "") >= _MIN_OWN_ID
        id = record_id(*[request.id] if is_own else [request.id, request.name, message.get("id")])
        at = parse_time(entry.get("timestamp")) or parse_time(message.get("timestamp"))
        context = replace(self._context, model=text(message.get("model")))
        started_at = self._scheduled_at.get(id) or at or self.source.modified_at
        call = TranscriptCall(
            id, request, started_at, context, text(message.get("id")), self._folder
        )
        if entry.get("status") in _ENDED:
            self.open_calls.pop(id, None)
            ended_at = at if at and at > started_at else None
            self._ended[id] = call, TranscriptResult(_parse_answer(entry, request), ended_at)
        elif id not in self._ended:
            self.open_calls[id], self._scheduled_at[id] = call, started_at

    @cached_property
    def _folder(self) -> str | None:
        """The project's path, which is in a small file beside the folder `chats`."""
        parents = self.source.path.absolute().parents if self.source.path else ()
        for chats in (folder for folder in parents[:2] if folder.name == "chats"):
            with suppress(OSError, ValueError):
                root = chats.with_name(".project_root")
                if root.is_file() and root.stat().st_size <= _MAX_PATH_BYTES:
                    return root.read_text("utf-8").strip()
        return None


def _parse_answer(entry: Fields, request: ToolCallRequest) -> ToolCallResult:
    """Return the result in a finished entry of `toolCalls`, with any verdict that it shows."""
    result = entry.get("result")
    parts = each_fields(result if isinstance(result, list) else [result])
    replies = (fields(fields(part.get("functionResponse")).get("response")) for part in parts)
    reply = next(filter(None, replies), {})
    returned = _strip_untrusted_tags(reply.get("error") or reply.get("output", reply or result))
    content = NO_RESULT if returned is None else returned
    if isinstance(returned, str) and (failure := _MCP_FAILURE.match(returned)):
        return ToolCallResult(None, _mcp_error_content(failure[1]) or returned, is_error=True)
    verdict = None
    if entry["status"] == "cancelled":
        verdict = judge_flagged(returned)
        verdict = verdict if verdict.outcome is Outcome.DENIED else STOPPED
    elif entry["status"] == "error" or reply.get("error"):
        return ToolCallResult(None, content, is_error=True)
    elif request.name in GeminiCLI.SHELLS and isinstance(returned, str):
        verdict = _judge_command(returned)
    elif request.name in _FILE_TOOLS and not request.mcp_server:
        verdict = SUCCESS
    return ToolCallResult(None, content, verdict=verdict)


def _strip_untrusted_tags(returned: object) -> object:
    """Return a result without the tags that tell the model not to trust it."""
    is_wrapped = isinstance(returned, str) and returned.startswith("<untrusted_context")
    return _UNTRUSTED.sub("", str(returned)) if is_wrapped else returned


def _mcp_error_content(response: str) -> object:
    """Return the content of the MCP result that Gemini CLI quotes when it reports a failure."""
    with suppress(ValueError, RecursionError):
        for part in each_fields(json.loads(response)):
            reply = fields(fields(part.get("functionResponse")).get("response"))
            return content_of((fields(reply.get("error")) or reply).get("content"))
    return None


def _judge_command(returned: str) -> Verdict | None:
    """Judge a command by the lines that follow its output. Its status is `success` regardless."""
    if returned.startswith("Command was automatically cancelled"):
        return failure_verdict(
            "timed_out", returned.partition(" Below is ")[0], outcome=Outcome.TIMEOUT
        )
    if returned.startswith("Command was cancelled by user"):
        return STOPPED
    footer = _FOOTER.search(returned, max(0, len(returned) - _FOOTER_CHARS))
    if footer is None:
        return None
    code, signal = int(footer["code"] or 0), footer["signal"] or ""
    if not code and signal.isdecimal() and 0 < len(signal) < 3 and int(signal):
        code = 128 + int(signal)  # As a shell would report it.
    elif not code and signal.startswith("SIG"):
        return failure_verdict("exit_code", f"The command was ended by {signal}")
    output = returned[: footer.start()].removesuffix("\nError: (none)")
    return judge_exit(code, output.partition("Output: ")[2].removeprefix("(empty)"))
