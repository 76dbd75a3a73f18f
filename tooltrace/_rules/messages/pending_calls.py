"""Remembers the calls that models have made until a later request answers them.

A call is answered only once. A result whose call was not seen in a response is taken for another
process's, but only if the model has not spoken since that result. So old history is never recorded
again, however often it is sent. The caller does the locking.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tooltrace._model.record import is_unique_call_id
from tooltrace._rules.history import RecentCache
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages import smolagents_results
from tooltrace._rules.messages.pairing import Pairing, is_result_of, read_message
from tooltrace._rules.messages.parts import ToolCallRequest, ToolCallResult, ToolDefinition, fields

MAX_WAITING = 4096
# How far behind the end of a request its latest results may be.
_MAX_MESSAGES_BETWEEN = 32

Offers = Mapping[str | None, ToolDefinition]


@dataclass(slots=True, eq=False)
class ModelResponse:
    """One response of a model."""

    model: str | None
    # The response's position in its conversation, from `place_after`.
    place: Hashable
    run_id: str
    # The `conversation` block that the request was made in.
    block: Any = None
    # The id of the tool call that made the request, if one did.
    parent_id: str | None = None
    offers: Offers = field(default_factory=dict)
    # The model had to call something, which is how structured output is asked for.
    was_forced: bool = False
    # The request also named the tool that the model had to call.
    was_named: bool = False
    # The response has several choices, of which the program will take one.
    has_choices: bool = False
    # The one tool that the model had to call. It is held back from the catalogue for as long as it
    # may be structured output.
    held_offer: Sequence[ToolDefinition] = ()
    # The tools that earlier replies called, where the server keeps a history with deferred tools.
    called_tools: frozenset[str] = frozenset()
    # When the latest part of the response was read, on the clock of `perf_counter`.
    read_at: float = 0.0
    calls: list["PendingCall"] = field(default_factory=list)
    # Identifies the response in the retry history, which must not keep the response alive.
    turn: object = field(default_factory=object)


@dataclass(slots=True, eq=False)
class PendingCall:
    """A call that a model has made, and whose result no request has brought yet."""

    asked: ToolCallRequest
    reply: ModelResponse
    # The call was recorded where it ran, so its result makes no second record.
    is_recorded: bool = False
    # The call has been recorded as unanswered, or another process may record it so.
    is_given_up: bool = False


class AnsweredCall(NamedTuple):
    """A result that no earlier request has brought."""

    # None if this process did not see the model ask.
    call: PendingCall | None
    answer: ToolCallResult
    # The call as the program sent it back, unless the server keeps the history.
    sent_back: ToolCallRequest | None = None


class _SentResult(NamedTuple):
    """A result in a request, with its call unless the server keeps the history."""

    answer: ToolCallResult
    asked: ToolCallRequest | None
    place: Hashable
    # No message from the model follows the result.
    is_unread: bool


class _CallIndex:
    """Groups pending calls by a key, oldest first."""

    def __init__(self) -> None:
        self.groups: dict[str | None, dict[PendingCall, None]] = {}

    def add(self, key: str | None, call: PendingCall) -> None:
        self.groups.setdefault(key, {})[call] = None

    def remove(self, key: str | None, call: PendingCall) -> None:
        if (group := self.groups.get(key)) is not None:
            group.pop(call, None)
            if not group:
                del self.groups[key]

    def get(self, key: str | None) -> dict[PendingCall, None]:
        """Return the calls that have this key."""
        return self.groups.get(key, {})


class PendingCalls:
    """The calls that await a result, indexed by id and by name."""

    def __init__(self) -> None:
        # Each call, with the id that it had when it came.
        self.open: dict[PendingCall, str | None] = {}
        self.by_id = _CallIndex()
        # The calls that no running tool has claimed yet, by name.
        self.unclaimed = _CallIndex()
        self._by_name = _CallIndex()
        self._times_seen: RecentCache[int] = RecentCache(MAX_WAITING)
        # The turn that each result answered, by the hashes from `_fingerprints`.
        self._answered: RecentCache[object] = RecentCache(MAX_WAITING)
        # The names of the calls that running tools have claimed.
        self.claimed_names: RecentCache[bool] = RecentCache(MAX_WAITING)

    def add(self, asked: ToolCallRequest, reply: ModelResponse) -> PendingCall | None:
        """Open a call. At the limit, close the oldest one and return it."""
        call = PendingCall(asked, reply)
        reply.calls.append(call)
        self.open[call] = asked.id
        self.by_id.add(asked.id, call)
        self._by_name.add(asked.name, call)
        if not (asked.is_hosted or asked.mcp_server):
            self.unclaimed.add(asked.name, call)
        self._times_seen.put(asked.id, (self._times_seen.get(asked.id) or 0) + 1)
        if len(self.open) <= MAX_WAITING:
            return None
        self.close(oldest := next(iter(self.open)))
        if not oldest.is_recorded:
            self._times_seen.put(oldest.asked.id, 0)  # Its answer may still come.
        return oldest

    def close(self, call: PendingCall) -> None:
        """Remove a call from the open ones and from every index."""
        self.by_id.remove(self.open.pop(call, None), call)
        self._by_name.remove(call.asked.name, call)
        self.unclaimed.remove(call.asked.name, call)

    def has_own_id(self, asked: ToolCallRequest) -> bool:
        """Say whether a call's id looks unique, and no other call has been seen with it."""
        return is_unique_call_id(asked.id) and self._times_seen.get(asked.id) == 1

    def close_answered(
        self, history: Sequence[object], latest: ModelResponse | None
    ) -> list[AnsweredCall]:
        """Close and return the calls that a request's history answers.

        `latest` is the last response in the request's thread or task.
        """
        found: list[AnsweredCall] = []
        for age, turn in enumerate(_results_by_turn(history, only_unread=not self.open)):
            taken = [
                AnsweredCall(self._close_matching_call(t, found, latest), t.answer, t.asked)
                for t in turn
            ]
            seen = [answered for answered in taken if answered.call]
            may_have_unseen = len(seen) < len(taken) and age == 0 and turn[0].is_unread
            taken = self._add_unseen_results(turn, taken, latest) if may_have_unseen else seen
            found[:0] = taken
            if not (taken and self.open):
                break  # Everything before this is older still.
        return found

    def close_answered_in_response(
        self, reply: ModelResponse, answer: ToolCallResult
    ) -> PendingCall | None:
        """Close and return the hosted call that a result in `reply` answers, or None.

        The call may be from an earlier response, if the provider paused its turn.
        """
        calls = (*reply.calls, *(self.by_id.get(answer.id) if answer.id else ()))
        for call in calls:
            if call in self.open and is_result_of(answer, call.asked):
                self.close(call)
                return call
        return None

    def close_answered_in_text(
        self, history: Sequence[object], latest: ModelResponse
    ) -> list[AnsweredCall]:
        """Close and return the calls of `latest` whose results smolagents has sent as user text."""
        calls = {call.asked: call for call in latest.calls if call in self.open}
        found = smolagents_results.find_results(history, list(calls)) if calls else []
        for call in calls.values() if found else ():
            self.close(call)
        return [AnsweredCall(calls[asked], answer) for asked, answer in found]

    def _close_matching_call(
        self, sent: _SentResult, later: list[AnsweredCall], latest: ModelResponse | None
    ) -> PendingCall | None:
        """Close and return the open call that a result answers, or None if none fits.

        A unique id decides. Otherwise the name, the arguments and the place in the history must
        fit. `later` holds the calls that were already matched in later turns.
        """
        answer, sent_back = sent.answer, sent.asked
        id, name = (sent_back.id, sent_back.name) if sent_back else (answer.id, answer.name)
        calls = list(self.by_id.get(id)) if id else []
        if len(calls) == 1 and self.has_own_id(calls[0].asked):
            self.close(calls[0])
            return calls[0]
        # A framework may make up the ids that a provider left out, or drop those that it gave.
        calls = calls or [c for c in self._by_name.get(name) if not (id and c.asked.id)]
        calls = [call for call in calls if name in (None, call.asked.name)]
        if not calls:
            return None
        arguments = sent_back and parse_arguments(sent_back.arguments)
        alike = [
            c for c in calls if not sent_back or parse_arguments(c.asked.arguments) == arguments
        ]
        fitting = [call for call in alike if call.reply.place == sent.place]
        fitting = fitting or [c for c in calls if c.reply is latest and c.reply.place == sent.place]
        keys = _fingerprints(sent)
        if not fitting and sent.is_unread and not (sent_back and self._answered.get(keys[0])):
            # The program has cut or reworded its history, so the place says nothing.
            after = later[0].call if later else None
            fitting = [call for call in alike if not after or call.reply is after.reply]
        if not fitting:
            return None
        replies = [call.reply for call in fitting]
        reply = latest if latest in replies else replies[-1]
        call = fitting[replies.index(reply)]
        for key in keys:
            self._answered.put(key, reply.turn)
        self.close(call)
        return call

    def _add_unseen_results(
        self, turn: list[_SentResult], taken: list[AnsweredCall], latest: ModelResponse | None
    ) -> list[AnsweredCall]:
        """Add the latest turn's new results that fit no open call, and drop those seen before.

        If this process got the turn's response, the program has split or named the calls
        differently from the parser, and its version stands. Otherwise another process got that
        response.
        """
        unseen = [
            at
            for at, sent in enumerate(turn)
            if not (taken[at].call or self._was_sent_before(sent, latest))
        ]
        reply = next((call.reply for call, *_ in taken if call), None)
        if reply is None and unseen and latest and self._is_reworded(latest, turn[unseen[0]]):
            reply = latest
        left = [call for call in reply.calls if call in self.open] if reply else []
        for at in unseen:
            sent = turn[at]
            self._times_seen.put(sent.answer.id, self._times_seen.get(sent.answer.id) or 1)
            for key in _fingerprints(sent):
                self._answered.put(key, reply.turn if reply else True)
            if reply is not None and sent.asked is not None:
                call = PendingCall(sent.asked, reply, self._was_run(sent.asked.name))
                if left:
                    self.close(misread := left.pop(0))
                    call.is_recorded |= misread.is_recorded
                    call.is_given_up = misread.is_given_up
                taken[at] = taken[at]._replace(call=call)
        return [answered for at, answered in enumerate(taken) if answered.call or at in unseen]

    def _was_sent_before(self, sent: _SentResult, latest: ModelResponse | None) -> bool:
        """Say whether an earlier request has brought this result, which fits no open call."""
        if is_unique_call_id(sent.answer.id) and self._times_seen.get(sent.answer.id):
            return True
        here, anywhere = map(self._answered.get, _fingerprints(sent))
        return here is not None or (latest is not None and anywhere is latest.turn)

    def _is_reworded(self, reply: ModelResponse, sent: _SentResult) -> bool:
        """Say whether a call that fits no open one is the program's rewording of one in `reply`."""
        calls = [call.asked for call in reply.calls if call in self.open]
        if not calls or reply.place != sent.place:
            return False
        # Two whole replies with different ids are of two conversations that begin alike.
        is_streamed = any(asked.pieces for asked in calls)
        return is_streamed or not is_unique_call_id(sent.answer.id) or not calls[0].id

    def _was_run(self, name: str) -> bool:
        """Say whether a running tool has lately claimed a call of this name."""
        return bool(self.claimed_names.get(name))


def _fingerprints(sent: _SentResult) -> tuple[int, int]:
    """Return a result's hash with its place in the history, and its hash without."""
    answer, sent_back = sent.answer, sent.asked
    call = sent_back and (sent_back.name, repr(parse_arguments(sent_back.arguments)))
    anywhere = hash((answer.id, call, repr(answer.content)))
    return hash((sent.place, anywhere)), anywhere


def place_after(history: Sequence[object], length: int) -> Hashable:
    """Return a key for the turn that follows the first `length` messages.

    It tells turns apart where ids do not. It holds only a hash of the message before the turn.
    """
    return length, hash(repr(history[length - 1])) if length else None


def _results_by_turn(history: Sequence[object], only_unread: bool) -> Iterator[list[_SentResult]]:
    """Yield the results that follow each of the model's turns, from the latest turn back."""
    end, is_unread = len(history), True
    while end > 0:
        last = end - 1
        while not any(isinstance(part, ToolCallResult) for part in read_message(history[last])):
            is_unread &= not _is_from_model(history[last])
            last -= 1
            if last < 0 or end - last > _MAX_MESSAGES_BETWEEN or (only_unread and not is_unread):
                return
        start = last + 1
        for is_from_model in (False, True):
            # A long run of messages is followed only as far as it has calls or results.
            top, floor = start, start - _MAX_MESSAGES_BETWEEN
            while start > max(0, floor) and _is_from_model(history[start - 1]) == is_from_model:
                start -= 1
                if start == floor and any(map(read_message, history[start:top])):
                    top, floor = start, start - _MAX_MESSAGES_BETWEEN
        yield _results_between(history, start, last + 1, is_unread)
        end = start


def _results_between(
    history: Sequence[object], start: int, end: int, is_unread: bool
) -> list[_SentResult]:
    """Return the results in `history[start:end]`, each with its call if that is there too."""
    pairing: Pairing[None] = Pairing()
    place, sent = place_after(history, start), []
    for at in range(start, end):
        for part in read_message(history[at]):
            paired = pairing.add_parts([part], None)
            if isinstance(part, ToolCallResult):
                asked = paired[0].asked if paired else None
                if asked is None or not asked.is_hosted:
                    sent.append(_SentResult(part, asked, place if asked else None, is_unread))
    return sent


def _is_from_model(message: object) -> bool:
    """Say whether the model wrote a message or a Responses item."""
    held = fields(message)
    if "role" in held or "parts" in held:
        return held.get("role") in ("assistant", "model")
    return not str(held.get("type")).endswith(("_output", "_response"))
