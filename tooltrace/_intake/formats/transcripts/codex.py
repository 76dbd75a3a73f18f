"""Codex CLI's rollouts, from `~/.codex/sessions`.

A model either calls a tool directly, or writes a script for the tool `exec` that calls others. The
tools that a script ran are the calls. The script is one only if it ran none, or failed by itself.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from tooltrace._intake.formats.transcripts.codex_events import CodexToolRun, parse_tool_run
from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    ConversationHash,
    Transcript,
    TranscriptCall,
    TranscriptFile,
    TranscriptItem,
    TranscriptResult,
    judge_answer,
    parse_time,
)
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules.masking import named_arguments
from tooltrace._rules.messages import ToolCallRequest, ToolCallResult, openai_responses
from tooltrace._rules.messages.parts import Fields, fields, text
from tooltrace._rules.outcomes import NO_RESULT, SUCCESS, Verdict
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.verdict import UNKNOWN
from tooltrace._rules.records import NO_CONTEXT
from tooltrace._rules.transcribed import TranscriptRecord, is_random_call_id, record_id

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_SCRIPT_TOOLS = ("exec", "functions.exec")
_HEADER_CHARS = 200
_WALL_TIME = re.compile(r"(?m)^Wall time:? (\d{1,9}(?:\.\d{1,9})?) seconds$")
_DURATION = re.compile(r'"duration_seconds": ?(\d{1,9}(?:\.\d{1,9})?)\s*\}\s*\}\s*$')
_STILL_RUNNING = re.compile(r"(?m)^Process running with session ID ")
_ABORTED = re.compile(r"(?:Wall time: [^\n]*\n)?aborted(?: by user[^\n]*)?\s*$")
_UNSUPPORTED = ("unsupported call: ", "unsupported custom tool call: ")
_SCRIPT_STATE = re.compile(r"Script (?:(completed|failed|terminated)|running with cell ID (\S+))")
_NO_SUCH_TOOL = re.compile(r"TypeError: tools\.(\w+) is not a function")
_JAVASCRIPT_ERROR = re.compile(r"\w*Error: ")
_TOOL_IN_SCRIPT = re.compile(r"\btools\.(\w+)")
# A fork copies its parent's lines in one go, under the time of the copying.
_REPLAY = timedelta(seconds=1)


@dataclass
class _Script:
    """A call of `exec`, and what is known of the tools that its script ran."""

    call: TranscriptCall
    # The last run of a tool in it, without its output, and whether that failed in any way.
    last_run: CodexToolRun | None = None
    has_run_failed: bool = False
    # What it returned, kept while no tool is known to have run in it.
    result: TranscriptResult | None = None


class Codex(Transcript):
    """Reads one rollout of Codex CLI, and joins its calls with the events about them."""

    NAME = "a rollout of Codex CLI"
    SERVICE = "codex"
    SHELLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec")

    def __init__(self, source: TranscriptFile) -> None:
        super().__init__(source)
        self._conversation_hash = ConversationHash(source.sanitizer)
        self._context, self._has_begun, self._is_fork = NO_CONTEXT, False, False
        self._folder: str | None = None
        self._began_at = self._latest_at = source.modified_at
        self._turn, self._is_between_turns = 0, False
        # By call id, what an event has said of a direct call before its result came.
        self._runs: dict[str | None, CodexToolRun] = {}
        # By call id, the commands that were still running when their calls returned.
        self._running: dict[str | None, tuple[TranscriptCall, TranscriptResult]] = {}
        self._ended_processes: set[str] = set()
        # The scripts by their records' ids, and those that outlived their calls by their cells'.
        self._scripts: dict[str, _Script] = {}
        self._cells: dict[str | None, _Script] = {}
        self._has_script_events = False

    @staticmethod
    def recognises(value: Fields) -> bool:
        is_first_bare_line = value.keys() >= {"id", "timestamp", "instructions"}
        is_line = value.get("type") in _KINDS and "payload" in value
        return is_line or is_first_bare_line or value.get("record_type") == "state"

    def read(self, value: Fields) -> Iterator[TranscriptItem]:
        """Read one line: the session's details, a turn's start or end, an event or an item."""
        # Early versions write bare items, and only their first line has a time.
        kind, item = value.get("type"), fields(value.get("payload")) or value
        at = parse_time(value.get("timestamp"))
        self._latest_at = at or self._latest_at + timedelta(microseconds=1)
        if kind == "session_meta" or (kind is None and "id" in value):
            self._read_session_meta(item)
        elif kind == "turn_context":
            self._context = replace(self._context, model=text(item.get("model")))
            self._folder = text(item.get("cwd")) or self._folder
        elif item.get("type") == "task_complete":
            self._is_between_turns = True
        elif item.get("type") == "turn_aborted":
            self._is_between_turns = True
            for request, _ in self.pairing.unanswered():
                yield from self.add_result(
                    TranscriptResult(ToolCallResult(request.id, verdict=STOPPED))
                )
        elif run := parse_tool_run(item):
            yield from self._read_run(run)
        elif kind == "response_item" or item is value:
            yield from self._read_item(item, at)

    def finish(self) -> Iterator[TranscriptItem]:
        """Yield the commands that were still running, and the scripts that ran no tool."""
        yield from super().finish()
        for call, result in self._running.values():
            yield TranscriptRecord(
                self._make_timed_record(call, result, SUCCESS, is_in_order=False)
            )
        for script in self._scripts.values():
            # A fork may copy its parent's scripts without their events.
            is_copy = self._is_fork and script.call.at - self._began_at <= _REPLAY
            if script.result and not is_copy:
                # Where tools have events, a failure that a script prints is counted already.
                verdict = SUCCESS if self._has_script_events else _judge_printed(script.result)
                record = self._make_timed_record(
                    script.call, script.result, verdict, is_in_order=False
                )
                yield TranscriptRecord(record)

    def end_call(self, call: TranscriptCall, result: TranscriptResult) -> Iterator[TranscriptItem]:
        """Yield a direct call with its verdict, or pass a script's result to `_end_script`.

        A command that is still running is held back until an event says how it ended.
        """
        request, answer, output = call.request, result.answer, _output_of(result)
        if script := self._scripts.get(call.id):
            yield from self._end_script(script, result)
            return
        run, verdict = self._runs.pop(request.id, None), answer.verdict
        if _ABORTED.match(output):
            verdict = STOPPED
        elif run:
            request.mcp_server = run.request.mcp_server
            verdict = run.verdict(answer.content)
        elif output.startswith(_UNSUPPORTED):
            verdict = UNKNOWN
        elif request.name == "wait" and _SCRIPT_STATE.match(output):
            verdict = SUCCESS
            if script := self._cells.pop(_argument(request, "cell_id"), None):
                yield from self._end_script(script, result)
        elif request.name == "write_stdin" and "\nProcess " in _header_of(output):
            # The call that reads a command's end gets its verdict, unless an event has counted it.
            is_counted = _argument(request, "session_id") in self._ended_processes
            verdict = SUCCESS if is_counted or _STILL_RUNNING.search(_header_of(output)) else None
        elif _STILL_RUNNING.search(_header_of(output)):
            self._running[request.id] = call, result
            return
        yield TranscriptRecord(self._make_timed_record(call, result, verdict, run))

    def _read_session_meta(self, meta: Fields) -> None:
        """Read the conversation's id, version and folder from the first `session_meta`.

        A later one only shows that this is a fork, which goes on to repeat its parent's lines.
        """
        if self._has_begun:
            self._is_fork = True
            return
        self._has_begun, self._is_fork = True, bool(meta.get("forked_from_id"))
        is_subagent = "subagent" in fields(meta.get("source"))
        self._began_at, self._folder = self._latest_at, text(meta.get("cwd"))
        self._context = replace(
            self._context,
            conversation_id=text(meta.get("id")),
            release=text(meta.get("cli_version")),
            agent=text(meta.get("agent_role")) or ("subagent" if is_subagent else None),
        )

    def _read_item(self, item: Fields, at: datetime | None) -> Iterator[TranscriptItem]:
        """Read an item of the Responses API, and yield the calls that it ends."""
        if item.get("role") == "user":
            self._conversation_hash.add(item.get("content"))
        if (space := text(item.get("namespace"))) and space.startswith("mcp__"):
            item = {**item, "namespace": None, "name": f"{space.rstrip('_')}__{item.get('name')}"}
        for part in openai_responses.read(item):
            if isinstance(part, ToolCallResult):
                self._turn += 1
                yield from self.add_result(TranscriptResult(part, at))
            elif not part.is_hosted:  # Codex keeps no result of a web search.
                self._is_between_turns = False
                id = self._conversation_hash.id_of(part)
                call = TranscriptCall(
                    id, part, self._latest_at, self._context, self._turn, self._folder
                )
                if item.get("type") == "custom_tool_call" and part.name in _SCRIPT_TOOLS:
                    self._scripts[id] = _Script(call)
                yield from self.add_call(call)

    def _read_run(self, run: CodexToolRun) -> Iterator[TranscriptItem]:
        """Give an event to the direct call that it is about, or record it as a script's call."""
        given_id, verdict = run.request.id, None
        if run.process_id:
            self._ended_processes.add(run.process_id)
            if run.exit_code == -1 and self._is_between_turns:
                verdict = STOPPED  # Codex kills what is still running when it stops.
        if any(request.id == given_id for request, _ in self.pairing.unanswered()):
            self._runs[given_id] = run
        elif held := self._running.pop(given_id, None):
            record = self._make_timed_record(
                *held, verdict or run.verdict(), run, is_in_order=False
            )
            yield TranscriptRecord(record)
        elif given_id not in self.answered:
            yield self._record_script_run(run, verdict or run.verdict())

    def _record_script_run(self, run: CodexToolRun, verdict: Verdict) -> TranscriptRecord:
        """Return the call for a tool run that the model did not ask for directly."""
        request, started_at = run.request, self._latest_at - timedelta(seconds=run.seconds or 0)
        # An event does not name its script, so it goes to the last one that began before it.
        scripts = reversed(self._scripts.values())
        script = next((each for each in scripts if each.call.at <= started_at), None)
        script = script or next(reversed(self._scripts.values()), None)
        script_id = script.call.id if script else None
        if script:
            script.last_run, script.result = run._replace(content=NO_RESULT), None
            script.has_run_failed = verdict.outcome is not Outcome.OK
            self._has_script_events = True
        scope = (
            () if is_random_call_id(request.id) else (script_id or self._context.conversation_id,)
        )
        id = record_id(request.id, request.name, *scope)
        call = TranscriptCall(id, request, started_at, self._context, script_id, self._folder)
        if is_random_call_id(request.id):
            self.answered.add(request.id)
        answer = ToolCallResult(request.id, run.content, verdict=verdict)
        return TranscriptRecord(
            self.make_record(call, answer, None, run.seconds), former_id=script_id
        )

    def _end_script(self, script: _Script, result: TranscriptResult) -> Iterator[TranscriptItem]:
        """Handle a script's result, and yield a call only if the script failed or was stopped.

        A script that ran no tool keeps its result, and `finish` yields it.
        """
        call, output, verdict = script.call, _output_of(result), result.answer.verdict
        state = _SCRIPT_STATE.match(output)
        if state and state[1] == "failed":
            error = output.rpartition("Script error:\n")[2].removeprefix(_header_of(output)).strip()
            if (failure := _script_failure(script, error)) is None:
                return
            request = ToolCallRequest(call.request.id, failure[0], call.request.arguments)
            call, verdict = call._replace(request=request), failure[1]
        elif verdict or _ABORTED.match(output) or (state and state[1] == "terminated"):
            verdict = STOPPED
        elif state or script.last_run:
            script.result = None if script.last_run else result
            if state and state[2]:
                self._cells[state[2]] = script
            return
        script.result = None
        yield TranscriptRecord(self._make_timed_record(call, result, verdict))

    def _make_timed_record(
        self,
        call: TranscriptCall,
        result: TranscriptResult,
        verdict: Verdict | None,
        run: CodexToolRun | None = None,
        *,
        is_in_order: bool = True,
    ) -> CallRecord:
        """Return a call's record, with the duration that its event or its output states."""
        output, at = _output_of(result), result.at
        stated = _WALL_TIME.search(_header_of(output)) or _DURATION.search(output[-_HEADER_CHARS:])
        seconds = float(stated[1]) if stated else None
        if run and run.seconds is not None:
            seconds = run.seconds
        ended_at = at if at is not None and at - self._began_at > _REPLAY else None
        answer = result.answer._replace(verdict=verdict)
        return self.make_record(call, answer, ended_at, seconds, is_in_order=is_in_order)


def _script_failure(script: _Script, error: str) -> tuple[str, Verdict] | None:
    """Return the tool that a failed script counts against, and the verdict.

    Return None if a tool run inside the script has been recorded with this failure already.
    """
    if missing := _NO_SUCH_TOOL.match(error):
        return missing[1], UNKNOWN
    last, has_run_failed = script.last_run, script.has_run_failed
    if _JAVASCRIPT_ERROR.match(error):
        # The model wrote the script, so a bug in it is a bad argument.
        mistake = failure_verdict("error_flag", error, outcome=Outcome.INVALID_ARGS)
        return None if has_run_failed else (script.call.request.name, mistake)
    # A tool refused its call. A command that ran and failed returns its exit code instead.
    if last and has_run_failed and (last.exit_code is None or last.is_declined):
        return None
    source = text(fields(script.call.request.arguments).get("input")) or ""
    named = set(_TOOL_IN_SCRIPT.findall(source))
    named = {name for name in named if error.startswith(name)} or named
    tool = named.pop() if len(named) == 1 else script.call.request.name
    return tool, judge_answer(ToolCallResult(None, error or NO_RESULT, is_error=True))


def _judge_printed(result: TranscriptResult) -> Verdict:
    """Judge a script by the text that it printed."""
    return judge_answer(
        ToolCallResult(None, _output_of(result).partition("\nOutput:\n")[2].strip())
    )


def _argument(request: ToolCallRequest, name: str) -> str | None:
    return text(named_arguments(request.arguments).get(name))


def _output_of(result: TranscriptResult) -> str:
    return result.answer.content if isinstance(result.answer.content, str) else ""


def _header_of(output: str) -> str:
    """Return the lines that Codex puts before a tool's own output."""
    return "".join(output[:_HEADER_CHARS].partition("\nOutput:")[:2])
