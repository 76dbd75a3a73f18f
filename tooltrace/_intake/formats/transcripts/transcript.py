"""What the readers of transcripts share: a call's identity, its time and its record."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.record import FAILURES, INTERRUPTED, CallRecord, Outcome
from tooltrace._rules.history import History
from tooltrace._rules.masking import named_arguments
from tooltrace._rules.messages import Answer, Pairing, ToolCallRequest
from tooltrace._rules.messages.parts import Fields
from tooltrace._rules.outcomes import (
    Ending,
    Verdict,
    judge_attempt,
    unwrap,
)
from tooltrace._rules.records import CallContext

STOPPED = Verdict(Outcome.CANCELLED, INTERRUPTED)
_MCP_NAME = re.compile(r"mcp__(.+?)__.")
# Some servers number their calls, as `call_0` or `functions.read:3`, afresh in each conversation.
_RANDOM = re.compile(r"^toolu_|[A-Za-z0-9]{16}|[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_YEARS = range(1971, 2262)


class Source(NamedTuple):
    sanitizer: Sanitizer
    # None for standard input.
    path: Path | None
    modified_at: datetime


class Asking(NamedTuple):
    """What is known of a call when the model makes it."""

    id: str
    at: datetime
    context: CallContext
    # Equal for calls that the model asked for together.
    turn: object


class Transcript(ABC):
    """Reads one file. A line of a kind that it does not know is passed over."""

    # As a refusal names it.
    NAME: ClassVar[str]
    SERVICE: ClassVar[str]

    def __init__(self, source: Source) -> None:
        self.source = source
        self.pairing: Pairing[Asking] = Pairing()
        self._history = History()
        self._recorded = 0

    @staticmethod
    @abstractmethod
    def recognises(value: Fields) -> bool:
        """Say whether a file with this JSON object in it is of the format."""

    @abstractmethod
    def read(self, value: Fields) -> Iterable[CallRecord]:
        """Take the next object, and yield the calls that it ends."""

    def finish(self) -> Iterable[CallRecord]:
        return ()

    def unanswered(self) -> set[str]:
        """Return the ids of the calls that have no result yet."""
        return {asking.id for _, asking in self.pairing.unanswered()}

    def record(
        self,
        asked: ToolCallRequest,
        answer: Answer,
        asking: Asking,
        ended_at: datetime | None = None,
        measured_seconds: float | None = None,
    ) -> CallRecord:
        name, result = asked.name or "_unnamed", unwrap(answer.content)
        verdict = judge_attempt(Ending(is_error=answer.is_error, verdict=answer.verdict), result)
        seconds, is_inferred = measured_seconds, None
        if verdict.outcome in (Outcome.DENIED, Outcome.CANCELLED):
            seconds = None  # That is how long a person took.
        elif seconds is None and ended_at is not None and ended_at >= asking.at:
            seconds, is_inferred = (ended_at - asking.at).total_seconds(), True
        server = asked.mcp_server or (found[1] if (found := _MCP_NAME.match(name)) else None)
        context = replace(
            asking.context,
            service=self.SERVICE,
            mcp_server=server,
            tool_call_id=asked.id,
            duration_inferred=is_inferred,
        )
        arguments = named_arguments(asked.arguments)
        record = self.source.sanitizer.make_record(
            asking.id, name, asking.at, seconds, context, arguments, result.content, verdict
        )
        self._recorded += 1
        past = self._history.begin(
            f"{record.conversation_id} {record.run_id}",
            record.tool,
            asking.id,
            record.arguments_hash,
            asking.turn,
            self._recorded,
        )
        past.failed_at = self._recorded if record.outcome in FAILURES else None
        return (
            record
            if past.retry_of in (None, asking.id)
            else replace(record, retry_of=past.retry_of)
        )


class Trail:
    """Gives each call of a conversation an id that a copy of the conversation gives it too."""

    def __init__(self, sanitizer: Sanitizer) -> None:
        # Keyed, since what went before includes prompts.
        self._before = blake2b(sanitizer.hasher.fingerprint("trail").encode())
        self._seen: set[str] = set()

    def add(self, said: object) -> None:
        self._before.update(ascii(said).encode())

    def id_of(self, asked: ToolCallRequest) -> str:
        """A call's own id serves if it is random and new. Otherwise what went before it does."""
        self.add((asked.id, asked.name, asked.arguments))
        if asked.id is None or asked.id in self._seen or not is_random(asked.id):
            return self._before.hexdigest()[:24]
        self._seen.add(asked.id)
        return record_id(asked.id, asked.name)


def judge(answer: Answer) -> Verdict:
    """Return the verdict that an answer carries, or else the one that the rules give it."""
    ending = Ending(is_error=answer.is_error, verdict=answer.verdict)
    return judge_attempt(ending, unwrap(answer.content))


def is_random(call_id: str | None) -> bool:
    return bool(_RANDOM.search(call_id or ""))


def record_id(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def moment(given: object) -> datetime | None:
    with suppress(ValueError, TypeError):
        at = datetime.fromisoformat(given)  # type: ignore[arg-type]
        if at.year in _YEARS:
            return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    return None
