"""Gemini CLI's chats, from `~/.gemini/tmp`: one object, or a line for each change."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from tooltrace._intake.formats.transcripts.transcript import (
    STOPPED,
    Asking,
    Source,
    Transcript,
    moment,
    record_id,
)
from tooltrace._model.record import CallRecord, Outcome
from tooltrace._rules.messages import Answer, ToolCallRequest
from tooltrace._rules.messages.parts import Fields, each, fields, text
from tooltrace._rules.outcomes import NO_RESULT, judge_flagged
from tooltrace._rules.records import NO_CONTEXT, CallContext

_ENDED = ("success", "error", "cancelled")
_MCP_TITLE = re.compile(r" \((.+) MCP Server\)$")
# Its own ids have the tool's name and a random part. A shorter one is a server's count.
_MIN_OWN_ID = 12


class GeminiCLI(Transcript):
    NAME = "a chat of Gemini CLI"
    SERVICE = "gemini-cli"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._context = NO_CONTEXT
        # A message is written again whenever it changes, so its calls wait for the end of the file.
        self._calls: dict[str, tuple[ToolCallRequest, Answer | None, Asking]] = {}

    @staticmethod
    def recognises(value: Fields) -> bool:
        return value.keys() >= {"sessionId", "projectHash"} or value.get("type") == "gemini"

    def read(self, value: Fields) -> Iterator[CallRecord]:
        if "sessionId" in value and self._context is NO_CONTEXT:
            agent = "subagent" if value.get("kind") == "subagent" else None
            self._context = CallContext(conversation_id=text(value["sessionId"]), agent=agent)
        restated = each((fields(value.get("$set")) or value).get("messages"))
        for message in (value, *restated):
            for call in each(message.get("toolCalls")):
                self._keep(call, message)
        return iter(())

    def finish(self) -> Iterator[CallRecord]:
        for asked, answer, asking in self._calls.values():
            if answer is not None:
                yield self.record(asked, answer, asking)

    def unanswered(self) -> set[str]:
        return {key for key, (_, answer, _) in self._calls.items() if answer is None}

    def _keep(self, call: Fields, message: Fields) -> None:
        server = _MCP_TITLE.search(text(call.get("displayName")) or "")
        asked = ToolCallRequest(
            text(call.get("id")), text(call.get("name")) or "", call.get("args")
        )
        asked.mcp_server = server and server[1]
        is_own = len(asked.id or "") >= _MIN_OWN_ID
        key = record_id(asked.id) if is_own else record_id(asked.id, asked.name, message.get("id"))
        at = moment(call.get("timestamp")) or moment(message.get("timestamp"))
        context = replace(self._context, model=text(message.get("model")))
        asking = Asking(key, at or self.source.modified_at, context, text(message.get("id")))
        answer = _answer_in(call)
        if answer is not None or key not in self._calls:
            self._calls[key] = asked, answer, asking


def _answer_in(call: Fields) -> Answer | None:
    if (status := call.get("status")) not in _ENDED:
        return None
    result = call.get("result")
    parts = each(result if isinstance(result, list) else [result])
    replies = (fields(fields(part.get("functionResponse")).get("response")) for part in parts)
    reply = next(filter(None, replies), {})
    told = reply.get("error") or reply.get("output", reply or result)
    content = NO_RESULT if told is None else told
    if status == "cancelled":
        verdict = judge_flagged(told)
        return Answer(
            None, content, verdict=verdict if verdict.outcome is Outcome.DENIED else STOPPED
        )
    return Answer(None, content, status == "error" or bool(reply.get("error")))
