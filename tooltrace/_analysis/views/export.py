"""Calls as files, a piece at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from tooltrace._analysis.calls import every_field
from tooltrace._model.record import CallRecord

_PIECE_CALLS = 1_000
# What a spreadsheet would run. Some also take the full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def as_json_lines(records: Iterable[CallRecord]) -> Iterator[bytes]:
    """Yield what `tooltrace calls --json` prints and `tooltrace import` loads."""
    for piece in _pieces(records):
        yield msgspec.json.Encoder().encode_lines([every_field(record) for record in piece])


def as_csv(records: Iterable[CallRecord]) -> Iterator[bytes]:
    """Yield a column for each field. An apostrophe goes before text that looks like a formula."""
    # Without the byte-order mark, Excel garbles Chinese.
    yield _csv([CallRecord.__struct_fields__]).encode("utf-8-sig")
    for piece in _pieces(records):
        rows = (map(_cell, msgspec.to_builtins(every_field(call)).values()) for call in piece)
        yield _csv(rows).encode()


def _pieces(records: Iterable[CallRecord]) -> Iterator[list[CallRecord]]:
    remaining = iter(records)
    while piece := list(islice(remaining, _PIECE_CALLS)):
        yield piece


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    # Quoted throughout, for spreadsheets that also split on semicolons.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else msgspec.json.encode(value).decode()
