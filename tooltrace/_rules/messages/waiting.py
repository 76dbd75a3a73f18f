"""Remembers the calls that models have made until a later request answers them.

Only a call that was seen in a response can be answered, and only once. So history counts for
nothing, however often it is sent and wherever it was loaded from. The caller does the locking.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tooltrace._rules.history import Recent
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages import smolagents_results
from tooltrace._rules.messages.pairing import Pairing, answers, read_message
from tooltrace._rules.messages.parts import Answer, ToolCallRequest, ToolDefinition, fields

MAX_WAITING = 4096
# How far behind the end of a request its latest results may be.
_MAX_MESSAGES_BETWEEN = 32
# A shorter id, such as `call_0`, may be one that its provider gives to every call.
_MIN_UNIQUE_ID = 9

Offers = Mapping[str | None, ToolDefinition]


@dataclass(slots=True, eq=False)
class Reply:
    """One response of a model."""

    model: str | None
    # Where in its conversation it came: see `place_after`.
    place: Hashable
    run_id: str
    conversation_id: str | None = None
    # The id of the tool call that made the request, if one did.
    parent_id: str | None = None
    offers: Offers = field(default_factory=dict)
    # The model had to call something, which is how structured output is asked for.
    was_forced: bool = False
    # When the last of it was read.
    at: float = 0.0
    calls: list["Waiting"] = field(default_factory=list)
    # Stands for it in the retry history, which must not keep it alive.
    turn: object = field(default_factory=object)


@dataclass(slots=True, eq=False)
class Waiting:
    asked: ToolCallRequest
    reply: Reply
    # It has a record from where it ran, so its answer makes none.
    is_recorded: bool = False


class _Told(NamedTuple):
    """A result in a request, with its call unless the server keeps the history."""

    answer: Answer
    asked: ToolCallRequest | None
    place: Hashable
    # The model has not spoken since.
    is_news: bool


class Index:
    """Calls by a key, oldest first."""

    def __init__(self) -> None:
        self.groups: dict[str | None, dict[Waiting, None]] = {}

    def add(self, key: str | None, call: Waiting) -> None:
        self.groups.setdefault(key, {})[call] = None

    def remove(self, key: str | None, call: Waiting) -> None:
        if (group := self.groups.get(key)) is not None:
            group.pop(call, None)
            if not group:
                del self.groups[key]

    def under(self, key: str | None) -> dict[Waiting, None]:
        return self.groups.get(key, {})


class Ledger:
    def __init__(self) -> None:
        # Each call, with the id that it had when it came.
        self.open: dict[Waiting, str | None] = {}
        self.by_id = Index()
        # By name, those that no running tool has yet taken for its own.
        self.unclaimed = Index()
        self._by_name = Index()
        self._times_seen: Recent[int] = Recent(MAX_WAITING)
        self._answered: Recent[bool] = Recent(MAX_WAITING)

    def add(self, asked: ToolCallRequest, reply: Reply) -> None:
        call = Waiting(asked, reply)
        reply.calls.append(call)
        self.open[call] = asked.id
        self.by_id.add(asked.id, call)
        self._by_name.add(asked.name, call)
        if not (asked.is_hosted or asked.mcp_server):
            self.unclaimed.add(asked.name, call)
        self._times_seen.put(asked.id, (self._times_seen.get(asked.id) or 0) + 1)
        if len(self.open) > MAX_WAITING:
            self.close(next(iter(self.open)))

    def close(self, call: Waiting) -> None:
        self.by_id.remove(self.open.pop(call, None), call)
        self._by_name.remove(call.asked.name, call)
        self.unclaimed.remove(call.asked.name, call)

    def has_own_id(self, asked: ToolCallRequest) -> bool:
        return len(asked.id or "") >= _MIN_UNIQUE_ID and self._times_seen.get(asked.id) == 1

    def answered_by(
        self, history: Sequence[object], latest: Reply | None
    ) -> list[tuple[Waiting, Answer]]:
        """Close the calls that a request answers. `latest` is the last reply in its context."""
        found: list[tuple[Waiting, Answer]] = []
        for turn in _turns(history) if self.open else ():
            taken = [(call, t.answer) for t in turn if (call := self._take(t, found, latest))]
            found[:0] = taken
            if not (taken and self.open):
                break  # Everything before this is older still.
        return found

    def answered_in(self, reply: Reply, answer: Answer) -> Waiting | None:
        """Close the provider's own call that a response answers. A paused turn may have made it."""
        calls = (*reply.calls, *(self.by_id.under(answer.id) if answer.id else ()))
        for call in calls:
            if call in self.open and answers(answer, call.asked):
                self.close(call)
                return call
        return None

    def answered_in_text(
        self, history: Sequence[object], latest: Reply
    ) -> list[tuple[Waiting, Answer]]:
        calls = {call.asked: call for call in latest.calls if call in self.open}
        found = smolagents_results.answers(history, list(calls)) if calls else []
        for call in calls.values() if found else ():
            self.close(call)
        return [(calls[asked], answer) for asked, answer in found]

    def _take(
        self, told: _Told, later: list[tuple[Waiting, Answer]], latest: Reply | None
    ) -> Waiting | None:
        answer, shown = told.answer, told.asked
        id, name = (shown.id, shown.name) if shown else (answer.id, answer.name)
        calls = list(self.by_id.under(id)) if id else []
        if len(calls) == 1 and self.has_own_id(calls[0].asked):
            self.close(calls[0])
            return calls[0]
        # A framework may make up the ids that a provider left out, or drop those that it gave.
        calls = calls or [c for c in self._by_name.under(name) if not (id and c.asked.id)]
        calls = [call for call in calls if name in (None, call.asked.name)]
        arguments = shown and parse_arguments(shown.arguments)
        alike = [c for c in calls if not shown or parse_arguments(c.asked.arguments) == arguments]
        fitting = [call for call in alike if call.reply.place == told.place]
        fitting = fitting or [c for c in calls if c.reply is latest and c.reply.place == told.place]
        key = hash((told.place, id, name, repr(arguments), repr(answer.content)))
        if not fitting and told.is_news and not (shown and self._answered.get(key)):
            # The program has cut or reworded its history, so the place says nothing.
            fitting = [call for call in alike if not later or call.reply is later[0][0].reply]
        if not fitting:
            return None
        replies = [call.reply for call in fitting]
        reply = latest if latest in replies else replies[-1]
        call = fitting[replies.index(reply)]
        self._answered.put(key, True)
        self.close(call)
        return call


def place_after(history: Sequence[object], length: int) -> Hashable:
    """Tell turns apart where ids do not, by the message before them. Only its hash is kept."""
    return length, hash(repr(history[length - 1])) if length else None


def _turns(history: Sequence[object]) -> Iterator[list[_Told]]:
    """Yield the results that follow each of the model's turns, from the latest turn back."""
    end, is_news = len(history), True
    while end > 0:
        last = end - 1
        while not any(isinstance(part, Answer) for part in read_message(history[last])):
            is_news &= not _is_models(history[last])
            last -= 1
            if last < 0 or end - last > _MAX_MESSAGES_BETWEEN:
                return
        start = last + 1
        for is_models in (False, True):
            floor = start - _MAX_MESSAGES_BETWEEN
            while start > max(0, floor) and _is_models(history[start - 1]) == is_models:
                start -= 1
                floor = start - _MAX_MESSAGES_BETWEEN if read_message(history[start]) else floor
        yield _results(history, start, last + 1, is_news)
        end = start


def _results(history: Sequence[object], start: int, end: int, is_news: bool) -> list[_Told]:
    pairing: Pairing[None] = Pairing()
    place, told = place_after(history, start), []
    for at in range(start, end):
        for part in read_message(history[at]):
            paired = pairing.add_parts([part], None)
            if isinstance(part, Answer):
                asked = paired[0].asked if paired else None
                if asked is None or not asked.is_hosted:
                    told.append(_Told(part, asked, place if asked else None, is_news))
    return told


def _is_models(message: object) -> bool:
    held = fields(message)
    if "role" in held or "parts" in held:
        return held.get("role") in ("assistant", "model")
    return not str(held.get("type")).endswith(("_output", "_response"))
