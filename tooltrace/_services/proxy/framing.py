"""Finds the JSON-RPC messages in one direction's bytes, however they were split."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tooltrace._rules.messages.parts import Fields, each_fields

# Parsing takes about three times a line's length in memory, and other messages wait for it.
MAX_LINE_BYTES = 128 * 2**20
_END_BYTES = 1024
_CALL_METHOD = b'"tools/call"'
_decoder = json.JSONDecoder(strict=False)


class RpcMessage(NamedTuple):
    """One JSON-RPC request, reply or notification."""

    fields: Fields
    # The message was too long or deep to parse, so `fields` has only members such as `id`.
    is_unread: bool = False


class Lines(NamedTuple):
    """Whole lines, in the pieces in which they came."""

    pieces: list[bytes]
    size: int
    # The pieces are only the start and the end of one line that is over the limit.
    is_cut: bool = False

    def messages(self) -> Iterator[RpcMessage]:
        """Parse the lines into messages, and skip lines that are not JSON."""
        if self.is_cut:
            yield _parse_ends(*self.pieces)
            return
        for line in b"".join(self.pieces).decode(errors="replace").split("\n"):
            try:
                value = _decoder.decode(line.removeprefix("\ufeff")) if line else None
            except json.JSONDecodeError:
                continue  # Servers print banners and logs too.
            except (RecursionError, ValueError):  # ValueError is from a huge integer.
                yield _parse_ends(line[:_END_BYTES].encode(), line[-_END_BYTES:].encode())
            else:
                if value is not None:
                    yield from map(
                        RpcMessage, each_fields(value if isinstance(value, list) else [value])
                    )

    def count_calls(self) -> int:
        """Count the calls among a client's lines, for when there is no time to parse them."""
        return b"".join(self.pieces).count(_CALL_METHOD)


class Framer:
    """Gathers bytes into whole lines. This delays the traffic, so it parses nothing."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Lines]:
        """Return the lines that this chunk completes. An empty chunk ends the last line."""
        end, done = chunk.rfind(b"\n") + 1, []
        if self._size and (end or not chunk):
            first_end = chunk.find(b"\n") + 1
            self._add(chunk[:first_end])
            done.append(Lines(self._pieces, self._size, self._size > MAX_LINE_BYTES))
            self._pieces, self._size = [], 0
            chunk, end = chunk[first_end:], end - first_end
        if end:
            done.append(Lines([chunk[:end]], end))
        if end < len(chunk):
            self._add(chunk[end:])
        return done

    def _add(self, piece: bytes) -> None:
        """Add bytes to the unfinished line. Past the size limit, keep only the line's two ends."""
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size > MAX_LINE_BYTES:
            head, tail = self._pieces[:_END_BYTES], self._pieces[-_END_BYTES:]
            self._pieces = [b"".join(head)[:_END_BYTES], b"".join(tail)[-_END_BYTES:]]


def _parse_ends(head: bytes, tail: bytes) -> RpcMessage:
    """Recover top-level members, such as `id`, from the first and last bytes of a message.

    An end that is cut at a comma parses as an object only if that comma is at the top level.
    """
    starts = (head[:at] + b"}" for at, byte in enumerate(head) if byte == ord(","))
    ends = (b"{" + tail[at + 1 :] for at, byte in enumerate(tail) if byte == ord(","))
    members: dict[str, Any] = {}
    for part in (*starts, *ends):
        with suppress(ValueError, RecursionError):
            members |= json.loads(part)
    return RpcMessage(members, is_unread=True)
