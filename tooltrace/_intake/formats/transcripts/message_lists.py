"""Lists of OpenAI's or Anthropic's messages: bare, in a request, or one message a line."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice

from tooltrace._intake.formats.transcripts.transcript import Asking, Source, Trail, Transcript
from tooltrace._model.record import CallRecord
from tooltrace._rules.messages import (
    Answer,
    Pairing,
    anthropic,
    openai_chat,
    openai_responses,
    read_message,
)
from tooltrace._rules.messages.parts import Fields, each, fields, listed, text
from tooltrace._rules.messages.requests import judge_call
from tooltrace._rules.messages.waiting import Offers
from tooltrace._rules.records import CallContext

_LIST_KEYS = ("messages", "input", "history", "traj", "conversation")
_REQUEST_KEYS = ("request", "body")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "mcp_call")
_BODY_KEYS = frozenset({"content", "tool_calls", "function_call"})
_ITEMS_TRIED = 5


class MessageLists(Transcript):
    NAME = "a list of OpenAI's or Anthropic's messages"
    SERVICE = "messages"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._unanswered: set[str] = set()
        self._calls = self._turn = 0
        self._begin({})

    @staticmethod
    def recognises(value: Fields) -> bool:
        return is_message(value) or _list_in(value) is not None

    def read(self, value: Fields) -> Iterator[CallRecord]:
        if is_message(value):
            yield from self._read_message(value)
        elif (found := _list_in(value)) is not None:
            self._begin(found[0])
            for message in each(found[1]):
                yield from self._read_message(message)

    def unanswered(self) -> set[str]:
        return self._unanswered

    def _begin(self, request: Fields) -> None:
        """A log of requests repeats the history in each, which then gives the same ids again."""
        self.pairing, self._trail = Pairing(), Trail(self.source.sanitizer)
        self._context = CallContext(model=text(request.get("model")))
        is_for_responses = "input" in request
        has_schemas = any("input_schema" in tool for tool in each(request.get("tools")))
        api = openai_responses if is_for_responses else anthropic if has_schemas else openai_chat
        self._offers: Offers = {offer.name: offer for offer in api.offers(request)}

    def _read_message(self, message: Fields) -> Iterator[CallRecord]:
        parts = read_message(message)
        if not parts:
            self._trail.add(message.get("content"))
        for part in parts:
            if not isinstance(part, Answer):
                self._calls += 1
                call_id = self._trail.id_of(part)
                self._context = self._context.over(CallContext(conversation_id=call_id))
                # Messages have no times, so the file's stands for them, in their order.
                at = self.source.modified_at + timedelta(microseconds=self._calls)
                self.pairing.ask(part, Asking(call_id, at, self._context, self._turn))
                self._unanswered.add(call_id)
                continue
            self._turn += 1
            if pair := self.pairing.answer(part):
                asked, answer, asking = pair
                self._unanswered.discard(asking.id)
                mistake = judge_call(asked, self._offers)
                yield self.record(asked, answer._replace(verdict=answer.verdict or mistake), asking)


def is_message(value: Fields) -> bool:
    has_role = value.get("role") in _ROLES and not _BODY_KEYS.isdisjoint(value)
    return has_role or value.get("type") in _ITEMS


def are_messages(values: object) -> bool:
    return any(map(is_message, islice(each(values), _ITEMS_TRIED)))


def _list_in(value: Fields) -> tuple[Fields, Sequence[object]] | None:
    """Return the request, and the messages in it."""
    for request in (value, *(fields(value.get(key)) for key in _REQUEST_KEYS)):
        for key in _LIST_KEYS:
            if are_messages(request.get(key)):
                return request, listed(request[key])
    return None
