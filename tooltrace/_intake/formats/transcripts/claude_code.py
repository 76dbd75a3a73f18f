"""Claude Code's sessions and their sub-agents, from `~/.claude/projects`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tooltrace._intake.formats.transcripts.claude_tools import ClaudeTools, OfferedTools
from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    Transcript,
    TranscriptCall,
    TranscriptFile,
    TranscriptItem,
    TranscriptResult,
    judge_answer,
    parse_time,
)
from tooltrace._model.record import Outcome
from tooltrace._rules.messages import ToolCallRequest, ToolCallResult, anthropic
from tooltrace._rules.messages.parts import Fields, content_of, fields, text
from tooltrace._rules.outcomes import SUCCESS, Verdict
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.shell import judge_exit
from tooltrace._rules.records import CallContext
from tooltrace._rules.transcribed import TranscriptRecord, is_random_call_id, record_id

_OWN_KEYS = frozenset({"parentUuid", "leafUuid", "isSnapshotUpdate", "parent_tool_use_id"})
_MARKS = ("toolUseResult", "toolDenialKind", "permissionDecision", "toolResultFileRefusal")
# These flag each failure of their own, and otherwise return a file or a program's output.
_ALWAYS_FLAG = (
    *("Bash", "PowerShell", "BashOutput", "TaskOutput"),
    *("Read", "NotebookRead", "Grep", "Glob", "LS"),
    *("Edit", "MultiEdit", "Write", "NotebookEdit"),
)
_OWN_WORDS = ("<tool_use_error>", "[Request interrupted")
_STOPPING_TOOLS = ("KillShell", "KillBash", "TaskStop")
_STOPPED_KINDS = ("interrupted", "cancelled")
_MISTAKEN_EDITS = ("text_not_found", "changed_since_read")
_INTERRUPTED = re.compile(r"(?:Exit code -?\d+\n)?\[Request interrupted by user")
# Claude Code adds this advice for the model to an MCP server's own error.
_SCHEMA_ADVICE = "\n\nThis tool's input schema was not in your prompt"
_BACKGROUND_ID = re.compile(r"Command running in background with ID: (\w+)")
_NOTICE = re.compile(r"(?s)(?:<system-reminder>.{0,1000}?)?<(?:task|bash)-notification>")
_NOTICE_ID = re.compile(r"<(?:task|shell|tool-use)-id>([\w-]+)<")
_NOTICE_STATUS = re.compile(r"<status>(\w+)</status>")
_NOTICE_CODE = re.compile(r"exit code:? (-?\d{1,10})\)?\.?</summary>")
_MAX_META_BYTES = 2**16


class ClaudeCode(Transcript):
    """Reads one session of Claude Code. A background task's call is yielded at the file's end."""

    NAME = "a transcript of Claude Code"
    SERVICE = "claude-code"
    SHELLS = ("Bash", "PowerShell")

    def __init__(self, source: TranscriptFile) -> None:
        super().__init__(source)
        # By their tasks' ids, the commands and agents in the background, and how they ended.
        self._background: dict[str, tuple[TranscriptCall, TranscriptResult]] = {}
        self._endings: dict[str | None, Verdict] = {}
        self._tools = ClaudeTools()

    @staticmethod
    def recognises(value: Fields) -> bool:
        is_message = value.get("type") in ("user", "assistant") and "role" in fields(
            value.get("message")
        )
        is_note = "sessionId" in value and "type" in value and "messageId" not in value
        return is_message or is_note or not _OWN_KEYS.isdisjoint(value)

    def read(self, value: Fields) -> Iterator[TranscriptItem]:
        """Read one line: its turn, calls and results, or its notice about tools or a task."""
        kind = value.get("type")
        if kind == "assistant" and self._tools.offered:
            yield from self._read_turn(value, self._tools.offered)
        if "data" in value and (data := fields(value["data"])).get("type") == "agent_progress":
            # A parent's file may repeat its sub-agents' lines, or be the only place that has them.
            value = {**value, "agentId": data.get("agentId"), **fields(data.get("message"))}
        elif kind not in ("user", "assistant", None):
            # Some of these repeat the messages of requests, without their times and marks.
            self._tools.read(value)
            self._read_notice(value.get("content") or fields(value.get("attachment")).get("prompt"))
            return
        message = fields(value.get("message"))
        parts = list(anthropic.read(message))
        if kind == "user" and not parts:
            self._read_notice(content_of(message.get("content")))
        for part in parts:
            at = parse_time(value.get("timestamp"))
            if isinstance(part, ToolCallResult):
                marks = {key: value[key] for key in _MARKS if key in value}
                yield from self.add_result(TranscriptResult(part, at, marks))
                continue
            identity = (
                (part.id,) if is_random_call_id(part.id) else (part.id, value.get("uuid"), at)
            )
            if (id := record_id(*identity)) not in self.open_calls:
                started_at, context = at or self.source.modified_at, self._context(value, message)
                turn, folder = text(message.get("id")), text(value.get("cwd"))
                yield from self.add_call(
                    TranscriptCall(id, part, started_at, context, turn, folder)
                )

    def end_call(self, call: TranscriptCall, result: TranscriptResult) -> Iterator[TranscriptItem]:
        """Yield a call with its verdict, but hold back one that began a background task.

        A call that stops or polls such a task also records how that task ended.
        """
        result = TranscriptResult(_with_verdict(call.request, result), result.at, result.marks)
        details, content = fields(result.marks.get("toolUseResult")), result.answer.content
        task_id = None
        if call.request.name in self.SHELLS:
            stated = _BACKGROUND_ID.match(content) if isinstance(content, str) else None
            task_id = text(details.get("backgroundTaskId")) or (stated and stated[1])
        elif details.get("status") == "async_launched":
            task_id = text(details.get("agentId"))
        elif call.request.name in _STOPPING_TOOLS and not result.answer.is_error:
            given = fields(call.request.arguments)
            self._set_task_ending(given.get("task_id") or given.get("shell_id"), "killed")
        elif task := fields(details.get("task", {})) or ("shellId" in details and details):
            id = task.get("task_id") or task.get("shellId")
            self._set_task_ending(id, task.get("status"), task.get("exitCode"))
        if task_id:
            self._background[task_id] = call, result
        else:
            yield from super().end_call(call, result)

    def finish(self) -> Iterator[TranscriptItem]:
        """Yield the calls that were held back, each with the ending of its background task."""
        yield from super().finish()
        for task_id, (call, (answer, at, _)) in self._background.items():
            ending = self._endings.get(task_id) or self._endings.get(call.request.id)
            # A command that overran its time and then had to be stopped did time out.
            if ending and not (
                ending is STOPPED and judge_answer(answer).outcome is Outcome.TIMEOUT
            ):
                answer = answer._replace(verdict=ending)
            yield TranscriptRecord(self.make_record(call, answer, at, is_in_order=False))

    def _read_turn(self, line: Fields, tools: OfferedTools) -> Iterator[TranscriptItem]:
        """Yield the turn that an assistant's line belongs to, with the tools that were offered."""
        message = fields(line.get("message"))
        context, turn_id = self._context(line, message), text(message.get("id"))
        # A message without a model is Claude Code's own.
        if turn_id and context.model:
            at = parse_time(line.get("timestamp")) or self.source.modified_at
            yield from self.make_turn(turn_id, at, context, tools, text(line.get("cwd")))

    def _read_notice(self, content_text: object) -> None:
        """Record how a background task ended, if the text is Claude Code's notice of that."""
        if not (isinstance(content_text, str) and _NOTICE.match(content_text)):
            return
        if status := _NOTICE_STATUS.search(content_text):
            code = _NOTICE_CODE.search(content_text)
            for id in _NOTICE_ID.findall(content_text, 0, status.start()):
                self._set_task_ending(id, status[1], code and int(code[1]))

    def _set_task_ending(self, task_id: object, status: object, code: object = None) -> None:
        """Record the verdict for a background task that has ended. The first report counts."""
        if status in ("killed", "stopped"):
            ending = STOPPED
        elif status == "failed" and isinstance(code, int) and code:
            ending = judge_exit(code, "")
        elif status == "failed":
            ending = failure_verdict("error_flag", "The background task failed")
        elif status == "completed":
            ending = SUCCESS
        else:
            return
        self._endings.setdefault(text(task_id), ending)

    def _context(self, line: Fields, message: Fields) -> CallContext:
        """Return a line's conversation, release, model and sub-agent."""
        model, agent_id = text(message.get("model")), text(line.get("agentId"))
        is_subagent = agent_id or line.get("isSidechain") or line.get("parent_tool_use_id")
        return CallContext(
            conversation_id=text(line.get("sessionId") or line.get("session_id")),
            release=text(line.get("version")),
            model=None if model == "<synthetic>" else model,
            agent=self._agent_type if is_subagent else None,
            run_id=agent_id,
        )

    @cached_property
    def _agent_type(self) -> str:
        """The sub-agent's type, which is in a small file beside its transcript."""
        with suppress(OSError, ValueError, RecursionError):
            meta = self.source.path and self.source.path.with_suffix(".meta.json")
            if meta and meta.is_file() and meta.stat().st_size <= _MAX_META_BYTES:
                return text(fields(json.loads(meta.read_bytes())).get("agentType")) or "subagent"
        return "subagent"


def _with_verdict(request: ToolCallRequest, result: TranscriptResult) -> ToolCallResult:
    """Return the answer with its verdict. Claude Code's own marks outrank the result's words."""
    answer, marks = result.answer, result.marks
    content_text = answer.content if isinstance(answer.content, str) else ""
    if answer.is_error and _SCHEMA_ADVICE in content_text:
        answer = answer._replace(
            content=(content_text := content_text.partition(_SCHEMA_ADVICE)[0])
        )
    is_output = request.name in _ALWAYS_FLAG and not answer.is_error
    verdict = (
        SUCCESS if is_output and not content_text.startswith(_OWN_WORDS) else judge_answer(answer)
    )
    details, denial = fields(marks.get("toolUseResult", {})), marks.get("toolDenialKind")
    if denial in _STOPPED_KINDS or (answer.is_error and _INTERRUPTED.match(content_text)):
        marked = Outcome.CANCELLED
    elif denial or fields(marks.get("permissionDecision", {})).get("decision") == "reject":
        marked = Outcome.DENIED
    elif details.get("timedOutAfterMs"):
        late = f"Command did not complete within {text(details['timedOutAfterMs'])} ms"
        return answer._replace(verdict=failure_verdict("timed_out", late, outcome=Outcome.TIMEOUT))
    elif details.get("interrupted") is True and verdict.outcome is not Outcome.TIMEOUT:
        marked = Outcome.CANCELLED
    elif fields(marks.get("toolResultFileRefusal", {})).get("reason") in _MISTAKEN_EDITS:
        marked = Outcome.INVALID_ARGS
    else:
        marked = verdict.outcome
    if marked is not verdict.outcome:
        rule = "refusal" if marked is Outcome.DENIED else "editor_error"
        verdict = (
            STOPPED
            if marked is Outcome.CANCELLED
            else failure_verdict(rule, content_text, outcome=marked)
        )
    return ToolCallResult(answer.id, answer.content, answer.is_error, verdict=verdict)
