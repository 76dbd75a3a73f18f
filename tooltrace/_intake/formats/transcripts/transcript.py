"""What the readers of transcripts share: pairing calls with results, and making their records."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from tooltrace._intake.formats.transcripts.runs import NumberedList
from tooltrace._intake.formats.transcripts.shell_commands import command_name
from tooltrace._intake.sanitizer import Sanitizer, SharedFields
from tooltrace._model.catalogue import CatalogueEntry
from tooltrace._model.record import FAILURES, INTERRUPTED, CallRecord, Outcome
from tooltrace._rules.history import CallHistory
from tooltrace._rules.masking import named_arguments
from tooltrace._rules.messages import Pairing, ToolCallRequest, ToolCallResult, ToolDefinition
from tooltrace._rules.messages.parts import Fields
from tooltrace._rules.outcomes import SUCCESS, Ending, Verdict, judge_attempt, unwrap
from tooltrace._rules.outcomes.file_content import is_file_content
from tooltrace._rules.records import CallContext
from tooltrace._rules.transcribed import COMMAND, TranscriptRecord, is_random_call_id, record_id

STOPPED = Verdict(Outcome.CANCELLED, INTERRUPTED)
_MCP_NAME = re.compile(r"mcp__(.+?)__.")
_YEARS = range(1971, 2262)

TranscriptItem = TranscriptRecord | NumberedList | CatalogueEntry


class TranscriptFile(NamedTuple):
    """The file that a transcript is read from, and the sanitizer that makes its records."""

    sanitizer: Sanitizer
    # None for standard input.
    path: Path | None
    modified_at: datetime


class TranscriptCall(NamedTuple):
    """What is known of a call when the model makes it."""

    # The id of its record.
    id: str
    request: ToolCallRequest
    at: datetime
    context: CallContext
    # Equal for calls that the model asked for together.
    turn: object
    # The agent's working folder.
    folder: str | None = None


class TranscriptResult(NamedTuple):
    """A tool's result, as a transcript gives it."""

    answer: ToolCallResult
    at: datetime | None = None
    # What else the agent noted on the result's line.
    marks: Fields = {}  # noqa: RUF012 - nobody changes it


class UnpairedParts(NamedTuple):
    """A file's calls without a result, and results without a call. Another file may have those."""

    kind: type["Transcript"]
    calls: list[TranscriptCall]
    results: list[TranscriptResult]


class Transcript(ABC):
    """The base class for the reader of one transcript file. Unknown kinds of line are skipped."""

    # The format's name in error messages.
    NAME: ClassVar[str]
    SERVICE: ClassVar[str]
    # The tools that run the command in their argument `command` or `cmd`.
    SHELLS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, source: TranscriptFile) -> None:
        self.source = source
        self.pairing: Pairing[TranscriptCall] = Pairing()
        # The calls that have had no result, by the ids of their records.
        self.open_calls: dict[str, TranscriptCall] = {}
        # The results whose calls have not come, by the model's ids for them.
        self.early_results: dict[str | None, list[TranscriptResult]] = {}
        # The model's ids of the calls that have had a result.
        self.answered: set[str | None] = set()
        self.history = CallHistory()
        self._recorded = 0
        # The ids of the turns, toolsets and definitions that were yielded.
        self._offered: set[str] = set()

    @staticmethod
    @abstractmethod
    def recognises(value: Fields) -> bool:
        """Say whether a file with this JSON object in it is of the format."""

    @abstractmethod
    def read(self, value: Fields) -> Iterable[TranscriptItem]:
        """Take the next object, and yield the calls that it ends."""

    def finish(self) -> Iterable[TranscriptItem]:
        """Yield the calls that had to wait for the end of the file."""
        return self.pair_early_results()

    def unpaired_parts(self) -> UnpairedParts:
        """Return the calls and results that are still unpaired after `finish`."""
        results = [result for same_id in self.early_results.values() for result in same_id]
        return UnpairedParts(type(self), list(self.open_calls.values()), results)

    def add_call(self, call: TranscriptCall) -> Iterable[TranscriptItem]:
        """Register a call that the model made, and yield it if its result was written first."""
        self.pairing.ask(call.request, call)
        self.open_calls[call.id] = call
        if call.request.id in self.early_results and is_random_call_id(call.request.id):
            return self.add_result(self.early_results.pop(call.request.id)[0])
        return ()

    def add_result(self, result: TranscriptResult) -> Iterable[TranscriptItem]:
        """Yield the call that a result ends, or keep the result until its call comes."""
        given_id = result.answer.id
        if pair := self.pairing.answer(result.answer):
            self.open_calls.pop(pair.note.id, None)
            self.answered.add(given_id)
            return self.end_call(pair.note, result)
        if given_id is None or given_id not in self.answered:
            self.early_results.setdefault(given_id, []).append(result)
        return ()

    def pair_early_results(self) -> Iterable[TranscriptItem]:
        """Yield the calls whose only result came before them.

        For an id that is not random, this has to wait until no later result can come.
        """
        for request, _ in self.pairing.unanswered():
            if request.id is not None and request.id in self.early_results:
                yield from self.add_result(self.early_results.pop(request.id)[0])

    def end_call(self, call: TranscriptCall, result: TranscriptResult) -> Iterable[TranscriptItem]:
        """Judge a call that has its result, and yield it unless a later line may say more."""
        yield TranscriptRecord(self.make_record(call, result.answer, result.at))

    def make_turn(
        self,
        turn_id: object,
        at: datetime,
        context: CallContext,
        tools: tuple[Sequence[ToolDefinition], Sequence[ToolDefinition]],
        folder: str | None = None,
    ) -> Iterator[TranscriptItem]:
        """Yield the catalogue entries for a new turn. `tools` are the loaded and the deferred."""
        if (key := record_id(turn_id)) in self._offered:
            return
        self._offered.add(key)
        context, attributes = replace(context, service=self.SERVICE), _project_attribute(folder)
        if offer := self.source.sanitizer.make_offer(key, at, context, *tools, attributes):
            if offer.toolset.id not in self._offered:
                self._offered.add(offer.toolset.id)
                yield from offer.definitions
                yield offer.toolset
            yield offer.turn

    def make_record(
        self,
        call: TranscriptCall,
        answer: ToolCallResult,
        ended_at: datetime | None = None,
        measured_seconds: float | None = None,
        *,
        is_in_order: bool = True,
    ) -> CallRecord:
        """Return a call's masked record.

        Its duration is `measured_seconds`, or else is inferred from `ended_at`. Only records that
        are made in the file's order are linked to the calls that they retry.
        """
        request, result = call.request, unwrap(answer.content)
        name = request.name or "_unnamed"
        verdict = judge_attempt(Ending(is_error=answer.is_error, verdict=answer.verdict), result)
        arguments, server = (
            named_arguments(request.arguments),
            request.mcp_server or mcp_server_of(name),
        )
        own_name = name.rpartition("__")[2]
        # An MCP server flags its failures, so without the flag these words may be a file's.
        if server and verdict.is_guess and is_file_content(verdict, own_name, arguments, result):
            verdict = SUCCESS
        seconds, is_inferred = measured_seconds, None
        if verdict.outcome in (Outcome.DENIED, Outcome.CANCELLED):
            # The time would only show how long a person took to react.
            seconds = None
        elif seconds is None and ended_at is not None and ended_at >= call.at:
            seconds, is_inferred = (ended_at - call.at).total_seconds(), True
        own = CallContext(tool_call_id=request.id, duration_inferred=is_inferred)
        context = replace(call.context, service=self.SERVICE, mcp_server=server)
        shared = SharedFields(context, tuple(self._attributes(call, arguments).items()))
        record = self.source.sanitizer.make_record(
            call.id, name, call.at, seconds, own, arguments, result.content, verdict, shared=shared
        )
        return self._link_retry(record, call.turn) if is_in_order else record

    def _attributes(self, call: TranscriptCall, arguments: Mapping[str, object]) -> dict[str, str]:
        """Return the call's `project` and, for a shell, its `command`."""
        attributes, name = _project_attribute(call.folder), call.request.name
        is_shell = name in self.SHELLS and self.source.sanitizer.tool(name).with_content
        if is_shell and (command := command_name(arguments.get("command", arguments.get("cmd")))):
            attributes[COMMAND] = command
        return attributes

    def _link_retry(self, record: CallRecord, turn: object) -> CallRecord:
        """Return the record with the id of the failed call that it repeats, if there is one."""
        self._recorded += 1
        group = f"{record.conversation_id} {record.run_id}"
        past = self.history.begin(
            group, record.tool, record.id, record.arguments_hash, turn, self._recorded
        )
        past.failed_at = self._recorded if record.outcome in FAILURES else None
        if past.retry_of in (None, record.id):
            return record
        return replace(record, retry_of=past.retry_of)


class ConversationHash:
    """A running hash of a conversation, which gives a call the same id in every copy of it."""

    def __init__(self, sanitizer: Sanitizer) -> None:
        # Keyed, since what went before includes prompts.
        self._before = blake2b(sanitizer.hasher.fingerprint("trail").encode())
        self._seen: set[str] = set()

    def add(self, content: object) -> None:
        self._before.update(ascii(content).encode())

    def digest(self, *more: object) -> str:
        """Return a hash of all that was added, and of `more`, which is not added."""
        before = self._before.copy()
        before.update("".join(map(ascii, more)).encode())
        return before.hexdigest()[:24]

    def id_of(self, request: ToolCallRequest) -> str:
        """Add a call to the hash, and return the id for its record.

        That comes from the call's own id if it is random and new, and otherwise from the hash.
        """
        self.add((request.id, request.name, request.arguments))
        if request.id is None or request.id in self._seen or not is_random_call_id(request.id):
            return self.digest()
        self._seen.add(request.id)
        return record_id(request.id, request.name)


def _project_attribute(folder: str | None) -> dict[str, str]:
    """Return the attribute that holds the last name of a working folder, if there is one."""
    project = (folder or "").replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"project": project} if project else {}


def mcp_server_of(tool: str) -> str | None:
    """Return the MCP server that a name such as `mcp__shop__get_order` shows."""
    return found[1] if (found := _MCP_NAME.match(tool)) else None


def judge_answer(answer: ToolCallResult) -> Verdict:
    """Return the verdict that an answer carries, or else the one that the rules give it."""
    ending = Ending(is_error=answer.is_error, verdict=answer.verdict)
    return judge_attempt(ending, unwrap(answer.content))


def parse_time(given: object) -> datetime | None:
    """Return an ISO 8601 time in UTC, or None if it is invalid or implausible."""
    with suppress(ValueError, TypeError):
        at = datetime.fromisoformat(given)  # type: ignore[arg-type]
        if at.year in _YEARS:
            return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    return None


def pair_across_files(
    files: Collection[UnpairedParts], sanitizer: Sanitizer
) -> Iterator[TranscriptItem]:
    """Yield each call whose random id is also a lone result's, as if one file had held both."""
    for kind in dict.fromkeys(file.kind for file in files):
        alike = [file for file in files if file.kind is kind]
        results = {result.answer.id: result for file in alike for result in file.results}
        transcript = kind(TranscriptFile(sanitizer, None, datetime.now(UTC)))
        for call in (call for file in alike for call in file.calls):
            if is_random_call_id(call.request.id) and (
                result := results.pop(call.request.id, None)
            ):
                yield from transcript.end_call(call, result)
        yield from transcript.finish()
