"""Pairs each call with its result, in messages of any provider that are read in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from tooltrace._rules.messages import anthropic, gemini, openai_chat, openai_responses
from tooltrace._rules.messages.parts import Part, ToolCallRequest, ToolCallResult, fields

_Note = TypeVar("_Note")
_MAX_OPEN = 1000


class CallAndResult(NamedTuple, Generic[_Note]):
    """A model's call with the result that answered it."""

    asked: ToolCallRequest
    answer: ToolCallResult
    # What was given with the call, such as its time and its model.
    note: _Note


class Pairing(Generic[_Note]):
    """Pairs calls with their results as messages are read.

    A result answers the first fitting call of the latest turn that has one, so ids may repeat or be
    missing. Only the latest thousand open calls are kept.
    """

    def __init__(self) -> None:
        self._open: deque[tuple[int, ToolCallRequest, _Note]] = deque(maxlen=_MAX_OPEN)
        self._turn = 0

    def add(self, message: object, note: _Note) -> list[CallAndResult[_Note]]:
        """Read the next message, and return the pairs that it completes."""
        parts = read_message(message)
        # Responses makes an item of each call, so its turn goes on until something else comes.
        if not parts or "role" in fields(message):
            self._turn += 1
        return self.add_parts(parts, note)

    def add_parts(self, parts: Iterable[Part], note: _Note) -> list[CallAndResult[_Note]]:
        """Open each call, close one for each result, and return the completed pairs."""
        pairs = []
        for part in parts:
            if isinstance(part, ToolCallRequest):
                self.ask(part, note)
            elif (found := self.answer(part)) is not None:
                pairs.append(found)
        return pairs

    def ask(self, asked: ToolCallRequest, note: _Note) -> None:
        """Open a call, and keep `note` to return with its result."""
        self._open.append((self._turn, asked, note))

    def unanswered(self) -> list[tuple[ToolCallRequest, _Note]]:
        """Return the calls that are still open, each with its note."""
        return [(asked, note) for _, asked, note in self._open]

    def answer(self, answer: ToolCallResult) -> CallAndResult[_Note] | None:
        """Close the call that a result answers, and return the pair, or None if no call fits."""
        self._turn += 1
        fitting: list[tuple[int, ToolCallRequest, _Note]] = []
        for entry in reversed(self._open):
            if fitting and entry[0] != fitting[0][0]:
                break
            if is_result_of(answer, entry[1]):
                fitting.insert(0, entry)
        if not fitting:
            return None
        entry = next((e for e in fitting if e[1].name == answer.name), fitting[0])
        self._open.remove(entry)
        return CallAndResult(entry[1], answer, entry[2])


def is_result_of(answer: ToolCallResult, asked: ToolCallRequest) -> bool:
    """Say whether a result fits a call: by id if both have one, and else by name."""
    if answer.id and asked.id:
        return answer.id == asked.id
    return answer.name == asked.name if answer.name else not (answer.id or asked.id)


def read_message(message: object) -> list[Part]:
    """Return the calls and results in a message or a Responses item. Its shape says whose it is."""
    held = fields(message)
    if "parts" in held:
        return list(gemini.read(held))
    if "role" not in held:
        return list(openai_responses.read(held))
    return list(openai_chat.read(held)) or list(anthropic.read(held))


def pair_calls(messages: Iterable[object]) -> Iterator[CallAndResult[int]]:
    """Yield each answered call, with the index of the message that asked for it."""
    pairing: Pairing[int] = Pairing()
    for index, message in enumerate(messages):
        yield from pairing.add(message, index)
