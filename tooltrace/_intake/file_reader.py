"""Reads the calls in one file, whichever format it is in."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tooltrace._errors import InputError
from tooltrace._intake.damaged_lines import salvage
from tooltrace._intake.formats import FORMATS, format_of
from tooltrace._intake.formats.transcripts import TRANSCRIPTS
from tooltrace._intake.formats.transcripts.message_lists import are_messages
from tooltrace._intake.formats.transcripts.transcript import (
    Transcript,
    TranscriptFile,
    TranscriptItem,
    UnpairedParts,
)
from tooltrace._intake.json_files import BadLine, LineError, NotJsonError, TruncatedLineError
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.messages.parts import fields
from tooltrace._rules.received import ReceivedCall

_NAMES = [kind.NAME for kind in FORMATS] + [kind.NAME for kind in TRANSCRIPTS]
_READABLE = f"It reads {', '.join(_NAMES[:-1])} or {_NAMES[-1]}"
_UNKNOWN_FORMAT = f"not in a format that import knows. {_READABLE}"
# A transcript may open with kinds of line that are newer than this release.
_MAX_UNKNOWN_VALUES = 1_000
_MAX_LIST_DEPTH = 2


class NotUnderstoodError(InputError):
    """Nothing in the file is of a format that `import` reads."""


class Damage(NamedTuple):
    """The lines of a transcript that could not be read, wholly or in part."""

    lines: int
    # The first of them, with its file and what is wrong.
    first: str
    # There is only a last line without its end, which an agent may be writing.
    is_unfinished: bool


class FileReader:
    """Detects a file's format from its JSON values, and reads its calls.

    A transcript loses only its damaged lines. Any other file is refused for its first bad line.
    """

    def __init__(
        self, name: str, values: Iterable[tuple[int, object]], sanitizer: Sanitizer
    ) -> None:
        self.is_understood = False
        self.ignored_spans = 0
        self._name, self._values, self._sanitizer = name, values, sanitizer
        self._transcript: Transcript | None = None
        self._unknown_lines: list[int] = []
        # The first bad line refuses any file but a transcript, which loses only what is damaged.
        self._first_error: InputError | None = None
        self._first_loss: InputError | None = None
        self._lost_lines = 0
        # What damaged lines held before the format was known. A fragment may look like any format.
        self._fragments: list[object] = []

    @property
    def is_transcript(self) -> bool:
        return self._transcript is not None

    def calls(self) -> Iterator[ReceivedCall | TranscriptItem]:
        """Yield the file's calls and catalogue entries, or raise InputError for a bad file."""
        try:
            for line, value in self._values:
                try:
                    for item in (
                        self._salvage_line(value) if type(value) is BadLine else _flatten(value)
                    ):
                        yield from self._read_value(item, line)
                except NotUnderstoodError:
                    raise
                except InputError as error:
                    raise LineError(self._name, line, error) from None
                if self._transcript is None:
                    self._check_lines_so_far()
        except NotJsonError as error:
            advice = "From the board, export JSON" if error.is_a_table else _READABLE
            raise NotUnderstoodError(f"{error}. {advice}") from None
        if self._transcript is not None:
            yield from self._transcript.finish()
        elif error_in_line := self._first_error:
            # An agent that has just started may be in the middle of its first line.
            is_new_log = isinstance(error_in_line, TruncatedLineError) and self._name.endswith(
                ".jsonl"
            )
            raise NotUnderstoodError(error_in_line) if is_new_log else error_in_line
        elif self._unknown_lines:
            raise NotUnderstoodError(f"{self._name} is {_UNKNOWN_FORMAT}")

    def unpaired_parts(self) -> UnpairedParts | None:
        """Return a transcript's calls and results that lack their other half, after `calls`."""
        left = self._transcript and self._transcript.unpaired_parts()
        return left if left and (left.calls or left.results) else None

    def damage(self) -> Damage | None:
        """Return the lines that were lost, if any were, after `calls`."""
        if self._first_loss is None:
            return None
        is_unfinished = isinstance(self._first_loss, TruncatedLineError)
        return Damage(self._lost_lines, str(self._first_loss), is_unfinished)

    def _salvage_line(self, line: BadLine) -> list[object]:
        """Return the objects that can be read from a bad line now, and record the damage."""
        objects, is_complete = salvage(line.text)
        if not (is_complete and line.is_unicode):
            self._first_error = self._first_error or line.error
        if not is_complete:
            self._first_loss = self._first_loss or line.error
            self._lost_lines += 1
        if is_complete or self.is_understood:
            return objects
        self._fragments += objects
        return []

    def _check_lines_so_far(self) -> None:
        """Refuse a file that is no transcript for its first bad or unknown line."""
        if self._first_error and (self.is_understood or self._lost_lines > _MAX_UNKNOWN_VALUES):
            raise self._first_error
        if self._unknown_lines and self.is_understood:
            raise LineError(self._name, self._unknown_lines[0], _UNKNOWN_FORMAT)

    def _read_value(self, value: object, line: int) -> Iterator[ReceivedCall | TranscriptItem]:
        """Yield the calls in one JSON value. The first recognised value decides the format."""
        held = value if isinstance(value, dict) else None
        if held is not None and not self.is_understood:
            kind = next((kind for kind in TRANSCRIPTS if kind.recognises(held)), None)
            if kind:
                self._transcript = kind(self._transcript_file())
                for fragment in map(fields, self._fragments):
                    yield from self._transcript.read(fragment)
        if self._transcript is not None:
            self.is_understood = True
            yield from () if held is None else self._transcript.read(held)
        elif held is not None and (reader := format_of(held)):
            self.is_understood = True
            calls, ignored, rejections, offered = reader.read(held, self._sanitizer)
            if rejections:
                raise InputError(rejections[0])
            self.ignored_spans += ignored
            yield from calls
            yield from offered
        else:
            self._unknown_lines.append(line)
            if len(self._unknown_lines) > _MAX_UNKNOWN_VALUES and not self.is_understood:
                raise NotUnderstoodError(f"{self._name} is {_UNKNOWN_FORMAT}")

    def _transcript_file(self) -> TranscriptFile:
        if self._name == "-":
            return TranscriptFile(self._sanitizer, None, datetime.now(UTC))
        path = Path(self._name)
        return TranscriptFile(
            self._sanitizer, path, datetime.fromtimestamp(path.stat().st_mtime, UTC)
        )


def _flatten(value: object, depth: int = 0) -> Iterator[object]:
    """Yield what a JSON array holds, but keep a list of messages together."""
    if not isinstance(value, list) or depth >= _MAX_LIST_DEPTH:
        yield value
    elif are_messages(value):
        yield {"messages": value}
    else:
        yield from (item for inner in value for item in _flatten(inner, depth + 1))
