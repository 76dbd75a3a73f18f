"""Reads the calls in one file, whichever format it is in."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from tooltrace._errors import InputError
from tooltrace._intake.files import CutLineError, LineError, NotJsonError
from tooltrace._intake.formats import FORMATS, format_of
from tooltrace._intake.formats.transcripts import TRANSCRIPTS
from tooltrace._intake.formats.transcripts.message_lists import are_messages
from tooltrace._intake.formats.transcripts.transcript import Source, Transcript
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.received import Received

_NAMES = [kind.NAME for kind in FORMATS] + [kind.NAME for kind in TRANSCRIPTS]
_READABLE = f"It reads {', '.join(_NAMES[:-1])} or {_NAMES[-1]}"
# A transcript may open with lines of kinds that are newer than we are.
_MAX_UNKNOWN_VALUES = 1_000
_MAX_LIST_DEPTH = 2


class NotUnderstoodError(InputError):
    """Nothing in the file is of a format that we read."""


class FileReader:
    def __init__(
        self, name: str, values: Iterable[tuple[int, object]], sanitizer: Sanitizer
    ) -> None:
        self.is_understood = False
        self.ignored_spans = 0
        self._name, self._values, self._sanitizer = name, values, sanitizer
        self._transcript: Transcript | None = None
        self._unknown_lines: list[int] = []

    @property
    def is_transcript(self) -> bool:
        return self._transcript is not None

    def calls(self) -> Iterator[Received]:
        try:
            for line, value in self._values:
                try:
                    for item in _items(value):
                        yield from self._read(item, line)
                except NotUnderstoodError:
                    raise
                except InputError as error:
                    raise LineError(self._name, line, error) from None
                if self._unknown_lines and self.is_understood and self._transcript is None:
                    raise LineError(self._name, self._unknown_lines[0], self._refusal())
        except NotJsonError as error:
            advice = "From the board, export JSON" if error.is_a_table else _READABLE
            raise NotUnderstoodError(f"{error}. {advice}") from None
        except CutLineError as error:
            # An agent that is still running may be in the middle of a line.
            if self._transcript is None:
                is_new_log = not self.is_understood and self._name.endswith(".jsonl")
                raise NotUnderstoodError(error) if is_new_log else error from None
        if self._transcript is not None:
            yield from (Received(record, is_final=True) for record in self._transcript.finish())
        elif self._unknown_lines:
            raise NotUnderstoodError(f"{self._name} is {self._refusal()}")

    def unanswered(self) -> set[str]:
        return self._transcript.unanswered() if self._transcript else set()

    def _read(self, value: object, line: int) -> Iterator[Received]:
        held = value if isinstance(value, dict) else None
        if held is not None and not self.is_understood:
            kind = next((kind for kind in TRANSCRIPTS if kind.recognises(held)), None)
            self._transcript = kind(self._source()) if kind else None
        if self._transcript is not None:
            self.is_understood = True
            records = () if held is None else self._transcript.read(held)
            yield from (Received(record, is_final=True) for record in records)
        elif held is not None and (reader := format_of(held)):
            self.is_understood = True
            calls, ignored, rejections = reader.read(held, self._sanitizer)
            if rejections:
                raise InputError(rejections[0])
            self.ignored_spans += ignored
            yield from calls
        else:
            self._unknown_lines.append(line)
            if len(self._unknown_lines) > _MAX_UNKNOWN_VALUES and not self.is_understood:
                raise NotUnderstoodError(f"{self._name} is {self._refusal()}")

    def _source(self) -> Source:
        if self._name == "-":
            return Source(self._sanitizer, None, datetime.now(UTC))
        path = Path(self._name)
        return Source(self._sanitizer, path, datetime.fromtimestamp(path.stat().st_mtime, UTC))

    def _refusal(self) -> str:
        return f"not in a format that import knows. {_READABLE}"


def _items(value: object, depth: int = 0) -> Iterator[object]:
    """Yield what a JSON array holds, but keep a list of messages together."""
    if not isinstance(value, list) or depth >= _MAX_LIST_DEPTH:
        yield value
    elif are_messages(value):
        yield {"messages": value}
    else:
        yield from (item for inner in value for item in _items(inner, depth + 1))
