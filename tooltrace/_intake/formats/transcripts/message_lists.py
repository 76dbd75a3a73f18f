"""Lists of OpenAI's or Anthropic's messages: bare, in a request, or one message a line."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice

from tooltrace._intake.formats.transcripts.runs import NumberedList
from tooltrace._intake.formats.transcripts.transcript import (
    ConversationHash,
    Transcript,
    TranscriptCall,
    TranscriptFile,
    TranscriptItem,
    TranscriptResult,
    UnpairedParts,
)
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.history import CallHistory
from tooltrace._rules.messages import (
    Pairing,
    ToolCallRequest,
    ToolCallResult,
    anthropic,
    openai_chat,
    openai_responses,
    read_message,
)
from tooltrace._rules.messages.pairing import is_result_of
from tooltrace._rules.messages.parts import Fields, as_sequence, each_fields, fields, text
from tooltrace._rules.messages.pending_calls import Offers
from tooltrace._rules.messages.requests import judge_call
from tooltrace._rules.outcomes import NO_RESULT
from tooltrace._rules.records import CallContext
from tooltrace._rules.transcribed import TranscriptRecord, is_random_call_id, record_id

_LIST_KEYS = ("messages", "input", "history", "traj", "conversation")
_REQUEST_KEYS = ("request", "body")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "mcp_call")
_BODY_KEYS = frozenset({"content", "tool_calls", "function_call"})
_ITEMS_TRIED = 5


class MessageLists(Transcript):
    """Reads a file of one or more message lists.

    A call is numbered if its id is not random, such as `call_0`. Lists with such calls are yielded
    whole, for `runs` to tell apart.
    """

    NAME = "a list of OpenAI's or Anthropic's messages"
    SERVICE = "messages"

    def __init__(self, source: TranscriptFile) -> None:
        super().__init__(source)
        # The results that earlier lists left without a call.
        self._left_over: list[TranscriptResult] = []
        self._calls = self._turn = 0
        self._all_results: str
        # A hash of the first call with each random id, with requests and saved lists kept apart.
        self._call_hashes: dict[tuple[str, bool], str] = {}
        # By a hash of the messages before a turn: how many requests ended there, and the replies.
        self._requests: Counter[str] = Counter()
        self._replies: dict[str, dict[str, int]] = defaultdict(dict)
        self._begin_list({})

    @staticmethod
    def recognises(value: Fields) -> bool:
        return is_message(value) or _find_message_list(value) is not None

    def read(self, value: Fields) -> Iterator[TranscriptItem]:
        """Read one message, or else a whole list, which first ends the list before it."""
        if is_message(value):
            yield from self._read_message(value)
        elif (found := _find_message_list(value)) is not None:
            yield from self.finish()
            self._begin_list(found[0])
            yield from self._read_list(*found)
            # A request that names the previous response has the results, and not their calls.
            for item in each_fields(fields(value.get("response")).get("output")):
                if is_random_call_id(text(item.get("call_id"))):
                    yield from self._read_message(item)

    def finish(self) -> Iterator[TranscriptItem]:
        """Yield what waited for the end of the list."""
        yield from super().finish()
        self._left_over += super().unpaired_parts().results
        self.early_results, self.answered = {}, set()
        if self._numbered.records:
            yield self._numbered

    def unpaired_parts(self) -> UnpairedParts:
        return super().unpaired_parts()._replace(results=self._left_over)

    def end_call(self, call: TranscriptCall, result: TranscriptResult) -> Iterator[TranscriptItem]:
        """Yield a call's record or, once the list has a numbered call, keep it for `runs`."""
        answer = result.answer
        verdict = answer.verdict or judge_call(call.request, self._offers)
        # `NO_RESULT` would print its address, which differs in each process.
        content = None if answer.content is NO_RESULT else answer.content
        former_id = None
        if call.id not in self._numbered_ids:
            # Trials of one task can share even ids that look random. A request may shorten results.
            call_hash = record_id(call.request.arguments, None if self._context.model else content)
            if (
                self._call_hashes.setdefault((call.id, bool(self._context.model)), call_hash)
                != call_hash
            ):
                call, former_id = call._replace(id=record_id(call.id, call_hash)), call.id
        record = self.make_record(call, answer._replace(verdict=verdict))
        if not self._numbered_ids:
            yield TranscriptRecord(record, former_id)
            return
        self._latest_result = record_id(content, answer.is_error)
        self._all_results = record_id(self._all_results, self._latest_result)
        self._numbered.records.append(record)
        self._add_step()
        if call.id in self._numbered_ids:
            self._numbered.results[call.id] = record_id(call.id, self._latest_result)

    def _begin_list(self, request: Fields) -> None:
        """Reset the state for a new list, and read the model and tools of its request.

        A log of requests repeats the history in each, and the reset gives those calls the same ids.
        """
        self.pairing, self.history, self._conversation_hash = (
            Pairing(),
            CallHistory(),
            ConversationHash(self.source.sanitizer),
        )
        self._context = CallContext(model=text(request.get("model")))
        # From a list's first call without a random id on, its calls are kept for `runs`.
        self._numbered = NumberedList()
        self._latest_result = self._all_results = ""
        self._numbered_ids: set[str] = set()
        is_for_responses = "input" in request
        has_schemas = any("input_schema" in tool for tool in each_fields(request.get("tools")))
        api = openai_responses if is_for_responses else anthropic if has_schemas else openai_chat
        self._offers: Offers = {offer.name: offer for offer in api.offers(request)}

    def _read_list(self, request: Fields, messages: Sequence[object]) -> Iterator[TranscriptItem]:
        """Read a list's calls, and its turns if it says which tools were offered.

        Each reply was a turn, and so is the request itself. The next request shows that turn again
        as a reply, so a turn is known by the messages before it and by its number among its like.
        """
        tools = read_definitions(
            (*as_sequence(request.get("tools")), *as_sequence(request.get("functions")))
        )
        turns, was_reply = [], False
        for message in each_fields(messages):
            if any(tools) and _is_reply(message) and not was_reply:
                replies = self._replies[before := self._conversation_hash.digest(self._all_results)]
                number = replies.setdefault(record_id(message), len(replies))
                turns.append((before, number, self._time_of(self._calls + 1)))
            was_reply = _is_reply(message)
            yield from self._read_message(message)
        if not any(tools):
            return
        equal_lists = self._requests[whole := self._conversation_hash.digest(self._all_results)]
        self._requests[whole] += 1
        if not was_reply:
            turns.append((whole, equal_lists, self._time_of(self._calls + 1)))
        # Which run a list of numbered calls belongs to is not known yet.
        context = CallContext(model=self._context.model) if self._numbered_ids else self._context
        for before, number, at in turns:
            # Equal lists of numbered calls are separate runs, whose replies are equal too.
            number = max(number, equal_lists) if self._numbered_ids else number
            yield from self.make_turn((before, number), at, context, tools)

    def _time_of(self, call_number: int) -> datetime:
        """Return a start for the nth call, just after the file's time. Messages have no times."""
        return self.source.modified_at + timedelta(microseconds=call_number)

    def _read_message(self, message: Fields) -> Iterator[TranscriptItem]:
        """Register a message's tool calls, and yield the calls that its results end."""
        parts = read_message(message)
        if not parts:
            self._conversation_hash.add(message.get("content"))
        for part in parts:
            if isinstance(part, ToolCallResult):
                self._turn += 1
                yield from self.add_result(TranscriptResult(self._infer_answer_id(part)))
            else:
                yield from self.add_call(self._make_call(part))
        if self._numbered_ids and _is_reply(message):
            self._add_step()

    def _add_step(self) -> None:
        """Record a hash of the list so far, by which `runs` recognises a list that continues it."""
        self._numbered.steps.append(self._conversation_hash.digest("all", self._all_results))
        if self._context.model:
            self._numbered.request_steps.append(self._conversation_hash.digest(self._latest_result))

    def _make_call(self, request: ToolCallRequest) -> TranscriptCall:
        """Give a tool call its id and start. A list's first id is also its conversation's."""
        self._calls += 1
        id = self._conversation_hash.id_of(request)
        if id != record_id(request.id, request.name):
            self._numbered_ids.add(id)
        self._context = self._context.with_defaults(CallContext(conversation_id=id))
        return TranscriptCall(id, request, self._time_of(self._calls), self._context, self._turn)

    def _infer_answer_id(self, answer: ToolCallResult) -> ToolCallResult:
        """Return the answer with its call's id, pairing them by order if only one has an id."""
        waiting = self.pairing.unanswered()
        if answer.name or any(is_result_of(answer, request) for request, _ in waiting):
            return answer
        latest = (request for request, call in waiting if call.turn == waiting[-1][1].turn)
        first = next((request for request in latest if not (request.id and answer.id)), None)
        return answer._replace(id=first.id) if first else answer


def is_message(value: Fields) -> bool:
    has_role = value.get("role") in _ROLES and not _BODY_KEYS.isdisjoint(value)
    return has_role or value.get("type") in _ITEMS


def _is_reply(message: Fields) -> bool:
    """Say whether the model wrote a message, or an item of the Responses API."""
    kind = text(message.get("type")) or ""
    return message.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def are_messages(values: object) -> bool:
    """Say whether a value is a list with a message among its first few items."""
    return any(map(is_message, islice(each_fields(values), _ITEMS_TRIED)))


def _find_message_list(value: Fields) -> tuple[Fields, Sequence[object]] | None:
    """Return the request in a JSON object and the request's messages, if it has any."""
    for request in (value, *(fields(value.get(key)) for key in _REQUEST_KEYS)):
        for key in _LIST_KEYS:
            if are_messages(request.get(key)):
                return request, as_sequence(request[key])
    return None
