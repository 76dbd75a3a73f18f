"""Remembers which calls `forget` has erased, so that they are not stored again.

The file holds a random key, and then sorted 8-byte keyed hashes of the calls' ids. It holds no
text, and it is apart from the database so that it outlasts a damaged one. Whoever uses it holds
the readers' lock.
"""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

from tooltrace._files import write_atomically
from tooltrace._model.catalogue import TurnRecord
from tooltrace._model.record import CallRecord
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._rules.received import KIND_ATTRIBUTE, SCOPE_ATTRIBUTE
from tooltrace._store.local.mcp_duplicates import may_have_copy

FILE = "tombstones"
_KEY_BYTES = 32
_HASH_BYTES = 8
# Two tracers' spans of one call are taken to start in the same tick, or in neighbouring ones.
_TICKS_PER_SECOND = 10


class Tombstones:
    """A set of hashed marks, such as "call ID", by which erased calls and turns are recognised."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        content = self._path.read_bytes() if self._path.exists() else b""
        self._key = content[:_KEY_BYTES] if len(content) >= _KEY_BYTES else os.urandom(_KEY_BYTES)
        self._hasher = Hasher(self._key)
        self._saved = array("Q", content[_KEY_BYTES : len(content) - len(content) % _HASH_BYTES])
        self._unsaved: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._saved or self._unsaved)

    def add(self, call: CallRecord) -> None:
        """Mark a call as erased. That lasts once `save` has been called."""
        self._unsaved.update(self._hash(mark) for mark in _marks(call) if not self._has(mark))

    def add_turn(self, turn_id: str) -> None:
        """Mark a model's turn as erased."""
        self._unsaved.add(self._hash(f"turn {turn_id}"))

    def blocks_turn(self, turn: TurnRecord) -> bool:
        """Say whether the turn was erased, or is part of a call that was."""
        is_part = turn.parent_id is not None and self._has(f"call {turn.parent_id}")
        return is_part or self._has(f"turn {turn.id}")

    def save(self) -> None:
        if self._unsaved:
            merged = array("Q", sorted([*self._saved, *self._unsaved]))
            write_atomically(self._path, self._key + merged.tobytes())
            self._saved, self._unsaved = merged, set()

    def has_call(self, call_id: str) -> bool:
        """Say whether the call with this id was erased."""
        return self._has(f"call {call_id}")

    def blocks(self, call: CallRecord, ancestors: Iterable[str] = ()) -> bool:
        """Say whether the call was erased, or is part of one that was. A part is marked too.

        `ancestors` are the ids of the spans above the call's own.
        """
        if self.has_call(call.id) or (may_have_copy(call) and self._has(_mcp_mark(call))):
            return True
        is_part = call.parent_id is not None and self.has_call(call.parent_id)
        # A span of tooltrace's names its parent call. Another tracer's is matched by the spans
        # above it, or by its start.
        if not is_part and KIND_ATTRIBUTE in call.attributes:
            above = (f"span {call.trace_id} {span_id}" for span_id in ancestors)
            is_part = any(map(self._has, above)) or self._is_other_tracers_copy(call)
        if is_part:
            self.add(call)
        return is_part

    def _is_other_tracers_copy(self, call: CallRecord) -> bool:
        """Say whether an erased call was this one as another tracer saw it, under another id."""
        starts = (_start_mark(call, ticks) for ticks in (-1, 0, 1))
        return any(self._has(at) and not self._has(f"{at} {_tracer(call)}") for at in starts)

    def _has(self, mark: str) -> bool:
        value = self._hash(mark)
        at = bisect_left(self._saved, value)
        return (at < len(self._saved) and self._saved[at] == value) or value in self._unsaved

    def _hash(self, mark: str) -> int:
        return int(self._hasher.digest(mark.encode(errors="replace")), 16)


def _marks(call: CallRecord) -> Iterator[str]:
    """Yield the marks that identify a call if it comes again: its ids, span and start."""
    yield f"call {call.id}"
    if may_have_copy(call):
        yield _mcp_mark(call)
    if call.trace_id is not None:
        yield f"span {call.trace_id} {call.span_id}"
        yield _start_mark(call)
        yield f"{_start_mark(call)} {_tracer(call)}"


def _mcp_mark(call: CallRecord) -> str:
    """Return the mark that a transcript's and a server's record of one MCP call share."""
    return f"served {call.tool_call_id}"


def _start_mark(call: CallRecord, ticks_later: int = 0) -> str:
    """Return the mark for a call's trace, tool and rough start, which all its tracers share."""
    tick = int(call.started_at.timestamp() * _TICKS_PER_SECOND) + ticks_later
    return f"start {call.trace_id} {call.tool} {tick}"


def _tracer(call: CallRecord) -> str:
    """Return a name for the tracer that wrote a call's span."""
    return f"{call.attributes.get(SCOPE_ATTRIBUTE)} {call.attributes.get(KIND_ATTRIBUTE)}"
