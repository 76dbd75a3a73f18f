"""Reads the JSON values in a file: one a line, or spread over many lines."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

from tooltrace._errors import InputError
from tooltrace._intake.density import TooDenseError, check_json
from tooltrace._intake.filler import CountingReader, FillerError, FillerLimits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_EXPORT_BYTES = 64 * 2**20
# By the first two bytes of a compressed file, what opens it.
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\x28\xb5": zstd.open}
_TOO_LARGE = f"over {MAX_EXPORT_BYTES // 2**20} MiB: split it into one smaller object a line"
_TABLE_HEADER = re.compile(r'(?:"?\w{1,50}"?[,;\t]){3}')
_decode_quickly = msgspec.json.Decoder().decode
_blank = re.compile(r"\s*").match


class LineError(InputError):
    """A fault in a file, with the number of its line."""

    def __init__(self, name: str, line: int, cause: object) -> None:
        super().__init__(f"{name}, line {line}: {cause}")


class TruncatedLineError(LineError):
    """The file ends in the middle of a line."""


class NotJsonError(LineError):
    """The file does not start as JSON does."""

    def __init__(self, name: str, line: int, text: str) -> None:
        self.is_a_table = _TABLE_HEADER.match(text) is not None
        super().__init__(name, line, "this is a CSV table" if self.is_a_table else "not JSON")


class BadLine(NamedTuple):
    """A line that is not one JSON value. Only the file's format says whether the rest is of use."""

    text: str
    error: InputError
    is_unicode: bool


def parse_json(text: str | bytes) -> object:
    """Decode a JSON text, or raise an InputError that says why it is invalid."""
    try:
        if isinstance(text, bytes):
            text = text.decode(json.detect_encoding(text), "surrogatepass")
        check_json(text)
        try:
            return _decode_quickly(text)
        except (msgspec.DecodeError, UnicodeError):
            # Only the standard parser takes the half emoji that JavaScript's cut strings end in.
            return json.loads(text)
    except TooDenseError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {_describe_json_error(error)}") from None


def _describe_json_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    if isinstance(error, UnicodeError):
        return "the text is not UTF-8"
    return (
        "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    )


def read_json_values(name: str) -> Iterator[tuple[int, object]]:
    """Yield each JSON value or `BadLine` in a file, with the number of its first line.

    The file may be compressed, and `-` is standard input.
    """
    last_line = 0
    try:
        with ExitStack() as opened:
            file: Any = (
                sys.stdin.buffer if name == "-" else opened.enter_context(Path(name).open("rb"))
            )
            unpack = _UNPACKERS.get(file.peek(2)[:2])
            packed = CountingReader(file) if unpack else None
            if unpack:
                file = opened.enter_context(unpack(packed))
            # A torn character spoils its own line, and not the file.
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
            limits = FillerLimits(packed)
            for last_line, value in _parse_values(name, text, limits):
                limits.count_value(value)
                yield last_line, value
    except FillerError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    except UnicodeError as error:
        if getattr(error, "reason", "") in ("unexpected end of data", "truncated data"):
            cut = TruncatedLineError(name, last_line + 1, "it ends in the middle of a character")
            yield last_line + 1, BadLine("", cut, is_unicode=False)
            return
        raise InputError(f"{name} is not JSON in UTF-8 or UTF-16") from None
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', 0) or error}") from None


def _parse_values(name: str, text: TextIO, limits: FillerLimits) -> Iterator[tuple[int, object]]:
    """Yield a text's values. Its first lines show whether it is JSON Lines or one document."""
    lines = _nonblank_lines(name, text, limits)
    for number, line in lines:
        value = _parse_line(name, number, line)
        if not isinstance(value, BadLine):
            yield number, value
            break
        following = list(islice(lines, 2))
        if not following:
            yield from _parse_only_line(name, number, value)
        elif _are_json_lines([line for _, line in following]):
            yield number, value
            lines = chain(following, lines)
            break
        else:
            for later, more in following:
                line += "\n" * (later - number - line.count("\n")) + more
            yield from _read_document(name, number, line, text)
        return
    for number, line in lines:
        yield number, _parse_line(name, number, line)


def _nonblank_lines(name: str, text: TextIO, limits: FillerLimits) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers, and enforce the size limits."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_EXPORT_BYTES + 1), ""), 1):
        if len(line) > MAX_EXPORT_BYTES:
            raise LineError(name, number, f"the line is {_TOO_LARGE}")
        # Joining files leaves their byte order marks in the middle.
        length, line = len(line), line.removeprefix("\ufeff")
        limits.count_line(length, len(content := line.strip()))
        if content:
            yield number, line


def _parse_line(name: str, number: int, line: str) -> object:
    """Return the JSON value in a line, or a `BadLine`."""
    try:
        if not line.isascii():
            line.encode()
        return parse_json(line.rstrip())
    except TooDenseError as error:
        raise LineError(name, number, error) from None
    except (InputError, UnicodeError) as error:
        is_unicode = isinstance(error, InputError)
        cause = error if is_unicode else "it is not JSON in UTF-8 or UTF-16"
        kind = LineError if line.endswith("\n") else TruncatedLineError
        return BadLine(line, kind(name, number, cause), is_unicode)


def _are_json_lines(lines: list[str]) -> bool:
    """Say whether the lines after an invalid first line are JSON Lines, so the first is damaged.

    Otherwise the first line opens a document, where a whole object would be followed by a comma or
    a bracket.
    """
    are_objects = all(line.startswith("{") for line in lines)
    return are_objects and isinstance(_parse_line("", 0, lines[0]), dict)


def _parse_only_line(name: str, number: int, line: BadLine) -> Iterator[tuple[int, object]]:
    """Yield the values in a file's only line, which is not one value, or else the `BadLine`."""
    try:
        yield from list(_read_document(name, number, line.text, io.StringIO()))
    except NotJsonError:
        raise
    except (InputError, UnicodeError):
        yield number, line


def _read_document(
    name: str, number: int, start: str, rest: TextIO
) -> Iterator[tuple[int, object]]:
    """Read the rest of a file that is not JSON Lines, and return an iterator over its values."""
    if not start.lstrip().startswith(("{", "[")):
        raise NotJsonError(name, number, start)
    document = start + rest.read(MAX_EXPORT_BYTES)
    if len(document) > MAX_EXPORT_BYTES:
        cause = f"the line is not valid JSON, and as one document the file is {_TOO_LARGE}"
        raise LineError(name, number, cause)
    if not document.isascii():
        document.encode()  # This raises if a byte was not UTF-8.
    return _parse_document(name, document, number)


def _parse_document(name: str, document: str, first_line: int) -> Iterator[tuple[int, object]]:
    """Yield the JSON values that follow each other in a text, each with its first line's number."""
    try:
        check_json(document)
    except TooDenseError as error:
        raise LineError(name, first_line, error) from None
    decode = json.JSONDecoder().raw_decode
    line, start, end = first_line, 0, 0
    while (blank := _blank(document, end)) and blank.end() < len(document):
        line += document.count("\n", start, blank.end())
        start = blank.end()
        try:
            value, end = decode(document, start)
        except (ValueError, RecursionError) as error:
            at = first_line + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            raise LineError(name, at, f"not valid JSON: {_describe_json_error(error)}") from None
        yield line, value
