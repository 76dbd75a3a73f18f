"""Codex CLI's rollouts, from `~/.codex/sessions`."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    Asking,
    Source,
    Trail,
    Transcript,
    judge,
    moment,
)
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules.messages import Answer, Pairing, ToolCallRequest, openai_responses
from tooltrace._rules.messages.parts import Fields, fields, text
from tooltrace._rules.outcomes import SUCCESS
from tooltrace._rules.outcomes.verdict import REFUSED
from tooltrace._rules.records import NO_CONTEXT

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_END_EVENTS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end")
_HEADER_CHARS = 200
_WALL_TIME = re.compile(r"(?m)^Wall time: (\d{1,9}(?:\.\d{1,9})?) seconds$")
_DURATION = re.compile(r'"duration_seconds": ?(\d{1,9}(?:\.\d{1,9})?)\s*\}\s*\}\s*$')
_STILL_RUNNING = re.compile(r"(?m)^Process running with session ID ")
_ABORTED = re.compile(r"(?:Wall time: [^\n]*\n)?aborted(?: by user[^\n]*)?\s*$")
# A fork copies its parent's lines in one go, under the time of the copying.
_REPLAY = timedelta(seconds=1)


class Codex(Transcript):
    NAME = "a rollout of Codex CLI"
    SERVICE = "codex"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._trail = Trail(source.sanitizer)
        self._context, self._has_begun = NO_CONTEXT, False
        self._began_at = self._latest_at = source.modified_at
        self._turn = 0
        # By call id, what an event has said of a call before its result came.
        self._events: dict[str | None, Fields] = {}

    @staticmethod
    def recognises(value: Fields) -> bool:
        is_first_bare_line = value.keys() >= {"id", "timestamp", "instructions"}
        is_line = value.get("type") in _KINDS and "payload" in value
        return is_line or is_first_bare_line or value.get("record_type") == "state"

    def read(self, value: Fields) -> Iterator[CallRecord]:
        # Early versions write bare items, and only their first line has a time.
        kind, item = value.get("type"), fields(value.get("payload")) or value
        at = moment(value.get("timestamp"))
        self._latest_at = at or self._latest_at + timedelta(microseconds=1)
        if kind == "session_meta" or (kind is None and "id" in value):
            self._begin(item)
        elif kind == "turn_context":
            self._context = replace(self._context, model=text(item.get("model")))
        elif item.get("type") == "turn_aborted":
            for asked, asking in self.pairing.unanswered():
                yield self.record(asked, Answer(asked.id, verdict=STOPPED), asking)
            self.pairing = Pairing()
        elif item.get("type") in _END_EVENTS:
            if any(asked.id == item.get("call_id") for asked, _ in self.pairing.unanswered()):
                self._events[text(item.get("call_id"))] = item
        elif kind == "response_item" or item is value:
            yield from self._read_item(item, at)

    def _begin(self, meta: Fields) -> None:
        """Take the first `session_meta` alone, since a fork goes on to repeat its parent's."""
        if self._has_begun:
            return
        self._has_begun = True
        is_subagent = "subagent" in fields(meta.get("source"))
        self._began_at = self._latest_at
        self._context = replace(
            self._context,
            conversation_id=text(meta.get("id")),
            release=text(meta.get("cli_version")),
            agent=text(meta.get("agent_role")) or ("subagent" if is_subagent else None),
        )

    def _read_item(self, item: Fields, at: datetime | None) -> Iterator[CallRecord]:
        if item.get("role") == "user":
            self._trail.add(item.get("content"))
        if (space := text(item.get("namespace"))) and space.startswith("mcp__"):
            item = {**item, "namespace": None, "name": f"{space.rstrip('_')}__{item.get('name')}"}
        for part in openai_responses.read(item):
            if isinstance(part, Answer):
                self._turn += 1
                if pair := self.pairing.answer(part):
                    yield self._record(*pair, at)
            elif not part.is_hosted:  # Codex keeps no result of a web search.
                asking = Asking(self._trail.id_of(part), self._latest_at, self._context, self._turn)
                self.pairing.ask(part, asking)

    def _record(
        self, asked: ToolCallRequest, answer: Answer, asking: Asking, at: datetime | None
    ) -> CallRecord:
        event = self._events.pop(asked.id, {})
        output = answer.content if isinstance(answer.content, str) else ""
        header = output[:_HEADER_CHARS].partition("\nOutput:")[0]
        reply = fields(event.get("result"))
        has_failed = "Err" in reply or fields(reply.get("Ok")).get("isError") is True
        verdict = judge(answer._replace(is_error=has_failed or event.get("success") is False))
        if _ABORTED.match(output):
            verdict = STOPPED
        elif event.get("status") == "declined" and verdict.outcome is not Outcome.DENIED:
            verdict = REFUSED
        elif _STILL_RUNNING.search(header):
            verdict = SUCCESS  # The call that reads its exit code is the one that may fail.
        asked.mcp_server = text(fields(event.get("invocation")).get("server"))
        stated = _WALL_TIME.search(header) or _DURATION.search(output[-_HEADER_CHARS:])
        ended_at = at if at is not None and at - self._began_at > _REPLAY else None
        seconds = float(stated[1]) if stated else None
        return self.record(asked, answer._replace(verdict=verdict), asking, ended_at, seconds)
