"""Encodes calls as CSV or JSON lines, a chunk at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from tooltrace._analysis.calls import every_field
from tooltrace._model.record import CallRecord

_CHUNK_CALLS = 1_000
# A spreadsheet would run a cell that starts like this. Some also take the full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def as_json_lines(records: Iterable[CallRecord]) -> Iterator[bytes]:
    """Yield what `tooltrace calls --json` prints and `tooltrace import` loads."""
    for chunk in _in_chunks(records):
        yield msgspec.json.Encoder().encode_lines([every_field(record) for record in chunk])


def as_csv(records: Iterable[CallRecord]) -> Iterator[bytes]:
    """Yield CSV with a column for each field. Text that looks like a formula gets an apostrophe."""
    # Without the byte-order mark, Excel garbles Chinese.
    yield _csv_text([CallRecord.__struct_fields__]).encode("utf-8-sig")
    for chunk in _in_chunks(records):
        rows = (map(_csv_cell, msgspec.to_builtins(every_field(call)).values()) for call in chunk)
        yield _csv_text(rows).encode()


def _in_chunks(records: Iterable[CallRecord]) -> Iterator[list[CallRecord]]:
    remaining = iter(records)
    while chunk := list(islice(remaining, _CHUNK_CALLS)):
        yield chunk


def _csv_text(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    # Every cell is quoted, for spreadsheets that also split on semicolons.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _csv_cell(value: object) -> str:
    """Return a value as a cell's text, with an apostrophe before anything like a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else msgspec.json.encode(value).decode()
