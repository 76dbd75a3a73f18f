"""Reads the JSON values in a file: one a line, or spread over many lines."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from tooltrace._errors import InputError
from tooltrace._intake.density import TooDenseError, check_json
from tooltrace._intake.filler import CountingReader, FillerError, FillerLimits

MAX_EXPORT_BYTES = 64 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_TOO_LARGE = f"over {MAX_EXPORT_BYTES // 2**20} MiB: split it into one smaller object a line"
_TABLE_HEADER = re.compile(r'(?:"?\w{1,50}"?[,;\t]){3}')
_blank = re.compile(r"\s*").match


class LineError(InputError):
    def __init__(self, name: str, line: int, cause: object) -> None:
        super().__init__(f"{name}, line {line}: {cause}")


class CutLineError(LineError):
    """The file ends in the middle of a line."""


class NotJsonError(LineError):
    def __init__(self, name: str, line: int, text: str) -> None:
        self.is_a_table = _TABLE_HEADER.match(text) is not None
        super().__init__(name, line, "this is a CSV table" if self.is_a_table else "not JSON")


def parse_json(text: str | bytes) -> object:
    """The standard parser, since it takes the half emoji that JavaScript's cut strings end in."""
    try:
        if isinstance(text, bytes):
            text = text.decode(json.detect_encoding(text), "surrogatepass")
        check_json(text)
        return json.loads(text)
    except TooDenseError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {why_not_json(error)}") from None


def why_not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    if isinstance(error, UnicodeError):
        return "the text is not UTF-8"
    return (
        "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    )


def values_in(name: str) -> Iterator[tuple[int, object]]:
    """Yield each value with the line it starts on. `-` is standard input."""
    last_line = 0
    try:
        with ExitStack() as opened:
            file: Any = (
                sys.stdin.buffer if name == "-" else opened.enter_context(Path(name).open("rb"))
            )
            packed = CountingReader(file) if file.peek(2).startswith(_GZIP_MAGIC) else None
            if packed:
                file = opened.enter_context(gzip.open(packed))
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))
            limits = FillerLimits(packed)
            for last_line, value in _values(name, text, limits):
                limits.count_value(value)
                yield last_line, value
    except FillerError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    except UnicodeError as error:
        if getattr(error, "reason", "") in ("unexpected end of data", "truncated data"):
            raise CutLineError(
                name, last_line + 1, "it ends in the middle of a character"
            ) from None
        raise InputError(f"{name} is not JSON in UTF-8 or UTF-16") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', 0) or error}") from None


def _values(name: str, text: TextIO, limits: FillerLimits) -> Iterator[tuple[int, object]]:
    is_first = True
    for number, line in enumerate(iter(lambda: text.readline(MAX_EXPORT_BYTES + 1), ""), 1):
        if len(line) > MAX_EXPORT_BYTES:
            raise LineError(name, number, f"the line is {_TOO_LARGE}")
        # Joining files leaves their byte order marks in the middle.
        length, line = len(line), line.removeprefix("\ufeff")
        limits.count_line(length, len(content := line.strip()))
        if not content:
            continue
        if is_first and not content.startswith(("{", "[")):
            raise NotJsonError(name, number, line)
        try:
            value = parse_json(line.rstrip())
        except InputError as error:
            if isinstance(error, TooDenseError):
                raise LineError(name, number, error) from None
            if not is_first:
                raise (CutLineError if _is_at_end(text) else LineError)(
                    name, number, error
                ) from None
            document = line + text.read(MAX_EXPORT_BYTES)
            if len(document) > MAX_EXPORT_BYTES:
                cause = f"the line is {error}, and as one document the file is {_TOO_LARGE}"
                raise LineError(name, number, cause) from None
            yield from _spread_values(name, document, number)
            return
        is_first = False
        yield number, value


def _is_at_end(text: TextIO) -> bool:
    """An editor, or a copy, may have put line breaks after the last line."""
    return not text.read(1024).strip() and not text.read(1)


def _spread_values(name: str, document: str, first_line: int) -> Iterator[tuple[int, object]]:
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
            kind = LineError if "\n" in document else CutLineError
            raise kind(name, at, f"not valid JSON: {why_not_json(error)}") from None
        yield line, value
