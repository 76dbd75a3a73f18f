"""Finds the JSON-RPC messages in one direction's bytes, however they were split."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tooltrace._guard import ignoring
from tooltrace._rules.messages.parts import Fields, each

# Parsing holds the interpreter, and so the next message. A longer line is known by its two ends.
MAX_LINE_BYTES = 4 * 2**20
_END_BYTES = 2**14
_TEXT = rb'"(?:[^"\\]|\\.){0,500}"'
_ID = rb'"id"\s*:\s*(-?\d{1,30}|' + _TEXT + rb")"
_SIMPLE_MEMBER = rb'"\w{1,20}"\s*:\s*' + _TEXT
_FIRST_ID = re.compile(rb"\s*\{\s*(?:" + _SIMPLE_MEMBER + rb"\s*,\s*)*" + _ID)
_LAST_ID = re.compile(_ID + rb"(?:\s*,\s*" + _SIMPLE_MEMBER + rb")*\s*\}\s*$")
_METHOD = re.compile(rb'"method"\s*:\s*(' + _TEXT + rb")")
_NAME = re.compile(rb'"name"\s*:\s*(' + _TEXT + rb")")
_BODY = re.compile(rb'"(params|result|error)"\s*:')
_FLAG = re.compile(rb'"isError"\s*:\s*true')
_FIRST_TEXT = re.compile(
    rb'"(?:text|message)"\s*:\s*("(?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u]){0,8000})'
)


class Message(NamedTuple):
    fields: Fields
    # The length of its line, if that was too long to read whole.
    outlined_bytes: int | None = None


class Framer:
    def __init__(self) -> None:
        self._line = bytearray()
        self._length = 0

    def feed(self, chunk: bytes) -> Iterator[Message]:
        """Yield the messages that these bytes complete. No bytes at all end the last line."""
        *ended, rest = chunk.split(b"\n") if chunk else (b"", b"")
        for piece in ended:
            self._add(piece)
            line, length, self._line, self._length = self._line, self._length, bytearray(), 0
            with ignoring(ValueError, RecursionError):  # Servers print banners and logs too.
                if length > MAX_LINE_BYTES:
                    yield Message(_outline(line[:_END_BYTES], line[-_END_BYTES:]), length)
                else:
                    value = json.loads(line.decode(errors="replace").removeprefix("\ufeff"))
                    yield from map(Message, each(value if isinstance(value, list) else [value]))
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        self._line += piece
        self._length += len(piece)
        if self._length > MAX_LINE_BYTES:
            del self._line[_END_BYTES:-_END_BYTES]


def _outline(head: bytearray, tail: bytearray) -> Fields:
    """Return as much of a message as its ends show."""
    found, body = _FIRST_ID.match(head) or _LAST_ID.search(tail), _BODY.search(head)
    if found is None or body is None:
        return {}
    outline: dict[str, Any] = {"id": _decoded(found[1])}
    if body[1] == b"params":
        method, name = (
            pattern.search(head) or pattern.search(tail) for pattern in (_METHOD, _NAME)
        )
        params = {"name": name and _decoded(name[1])}
        return outline | {"method": method and _decoded(method[1]), "params": params}
    text = _decoded(start[1] + b'"') if (start := _FIRST_TEXT.search(head)) else ""
    if body[1] == b"error":
        return outline | {"error": {"message": text}}
    is_error = bool(_FLAG.search(head) or _FLAG.search(tail))
    return outline | {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}


def _decoded(value: bytes) -> Any:
    return json.loads(value.decode(errors="replace"))
