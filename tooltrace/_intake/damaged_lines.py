"""Finds the whole objects in a line that two writers shared, or that one did not finish."""

import json
import re
from typing import NamedTuple

_OBJECT_START = re.compile(r'\{\s*"')
# A file system leaves zeros where a write was lost.
_BLANK = " \t\r\n\0\ufeff"
_blank = re.compile(f"[{_BLANK}]*").match
# Each failure costs a pass over the line.
_MAX_FAILURES = 100


class SalvagedLine(NamedTuple):
    """The JSON objects that were recovered from a damaged line."""

    objects: list[object]
    # True if the line held nothing but these objects.
    is_complete: bool


def salvage(line: str) -> SalvagedLine:
    """Recover the objects that end where the line ends, or where another object starts."""
    # An unfinished line may end with an inner object, which must not be taken for a whole one. So
    # the search stops at its first failure.
    most_failures = _MAX_FAILURES if line.endswith("\n") else 1
    # Bytes that are not UTF-8 become question marks.
    line = line.encode(errors="replace").decode()
    decode, objects = json.JSONDecoder().raw_decode, []
    position = failures = 0
    is_complete = True
    while failures < most_failures and (found := _OBJECT_START.search(line, position)):
        is_complete &= not line[position : found.start()].strip(_BLANK)
        try:
            value, end = decode(line, found.start())
        except (ValueError, RecursionError):
            position, failures, is_complete = found.start() + 1, failures + 1, False
            continue
        position = blank.end() if (blank := _blank(line, end)) else end
        if line[position : position + 1] in ("", "{"):
            objects.append(value)
        else:
            is_complete = False  # It is a part of an object whose start or end is lost.
    return SalvagedLine(
        objects, is_complete and bool(objects) and not line[position:].strip(_BLANK)
    )
