"""Claude Code's sessions and their sub-agents, from `~/.claude/projects`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    Asking,
    Transcript,
    is_random,
    judge,
    moment,
    record_id,
)
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules.messages import Answer, ToolCallRequest, anthropic
from tooltrace._rules.messages.parts import Fields, fields, text
from tooltrace._rules.outcomes import SUCCESS
from tooltrace._rules.records import CallContext

_OWN_KEYS = frozenset({"parentUuid", "leafUuid", "isSnapshotUpdate", "parent_tool_use_id"})
# These flag each failure of their own, and otherwise return a file or a program's output.
_ALWAYS_FLAG = ("Bash", "PowerShell", "Read", "Grep", "Glob")
_OWN_WORDS = ("<tool_use_error>", "[Request interrupted")
_MAX_META_BYTES = 2**16


class ClaudeCode(Transcript):
    NAME = "a transcript of Claude Code"
    SERVICE = "claude-code"

    @staticmethod
    def recognises(value: Fields) -> bool:
        is_message = value.get("type") in ("user", "assistant") and "role" in fields(
            value.get("message")
        )
        is_note = "sessionId" in value and "type" in value and "messageId" not in value
        return is_message or is_note or not _OWN_KEYS.isdisjoint(value)

    def read(self, value: Fields) -> Iterator[CallRecord]:
        if (data := fields(value.get("data"))).get("type") == "agent_progress":
            # A parent's file may repeat its sub-agents' lines, or be the only place that has them.
            value = {**value, "agentId": data.get("agentId"), **fields(data.get("message"))}
        message = fields(value.get("message"))
        at = moment(value.get("timestamp"))
        for part in anthropic.read(message):
            if isinstance(part, ToolCallRequest):
                identity = (part.id,) if is_random(part.id) else (part.id, value.get("uuid"), at)
                started_at, context = at or self.source.modified_at, self._context(value, message)
                asking = Asking(record_id(*identity), started_at, context, text(message.get("id")))
                if asking.id not in self.unanswered():
                    self.pairing.ask(part, asking)
            elif pair := self.pairing.answer(part):
                asked, answer, asking = pair
                details = fields(value.get("toolUseResult"))
                yield self.record(asked, _judged(asked, answer, details), asking, at)

    def _context(self, line: Fields, message: Fields) -> CallContext:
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
        """A sub-agent's type is in a small file beside its transcript."""
        with suppress(OSError, ValueError, RecursionError):
            meta = self.source.path and self.source.path.with_suffix(".meta.json")
            if meta and meta.is_file() and meta.stat().st_size <= _MAX_META_BYTES:
                return text(fields(json.loads(meta.read_bytes())).get("agentType")) or "subagent"
        return "subagent"


def _judged(asked: ToolCallRequest, answer: Answer, details: Fields) -> Answer:
    is_output = asked.name in _ALWAYS_FLAG and not answer.is_error
    is_own_word = isinstance(answer.content, str) and answer.content.startswith(_OWN_WORDS)
    verdict = SUCCESS if is_output and not is_own_word else judge(answer)
    if details.get("interrupted") is True and verdict.outcome in (Outcome.OK, Outcome.ERROR):
        verdict = STOPPED
    return answer._replace(verdict=verdict)
