"""Turns a journal line into an entry that is safe to store, or refuses it."""

from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from tooltrace._model.catalogue import CatalogueEntry, TurnRecord
from tooltrace._model.journal_format import (
    DroppedLine,
    EventLine,
    ServerEntry,
    ShippedLine,
    StartLine,
)
from tooltrace._model.record import CallRecord


class EndLine(CallRecord, frozen=True, gc=False, tag_field="line", tag="end"):
    """The journal line that holds a finished call's record."""


Entry = StartLine | EndLine | EventLine | DroppedLine | ServerEntry | CatalogueEntry
# What `parse` raises. msgspec's own errors and bad UTF-8 are ValueErrors.
BAD_LINE = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)

# A program may declare any cost. Past this it is left out, and the call is kept.
_MAX_COST = 1e290
_Call = TypeVar("_Call", bound=CallRecord)

_decode = msgspec.json.Decoder(Entry).decode


def parse(line: bytes) -> Entry:
    """Decode a line. Numbers are bounded, so that no column and no sum can overflow."""
    entry: Entry = _decode(line)
    if isinstance(entry, CallRecord):
        return check_call(entry)
    if type(entry) is TurnRecord:
        return msgspec.structs.replace(entry, started_at=_in_utc(entry.started_at))
    if type(entry) is EventLine:
        _in_utc(entry.event.at)
    elif type(entry) is ShippedLine:
        entry.start = check_call(entry.start)
    elif type(entry) is DroppedLine and not 0 <= entry.count < 2**40:
        raise ValueError("a number is out of range")
    return entry


def check_call(call: _Call) -> _Call:
    """Return the call with its start in UTC, or raise ValueError for a value out of range."""
    if not (
        0 <= (call.duration_seconds or 0) < 1e11
        and 0 <= call.attempts < 2**31
        and 0 <= (call.output_chars or 0) < 2**53
    ):
        raise ValueError("a number is out of range")
    if call.cost and abs(call.cost) > _MAX_COST:
        call = msgspec.structs.replace(call, cost=None)
    for event in call.events:
        _in_utc(event.at)
    if not 0 <= call.objective <= 1:
        raise ValueError("the objective is not between 0 and 1")
    started_at = call.started_at
    if started_at.tzinfo is UTC and 1970 <= started_at.year < 3000:
        return call
    return msgspec.structs.replace(call, started_at=_in_utc(started_at))


def _in_utc(moment: datetime) -> datetime:
    """Return a time in UTC, or raise ValueError if it has no zone or is out of range."""
    if moment.tzinfo is None or not 1970 <= moment.year < 3000:
        raise ValueError("a time has no zone, or is out of range")
    return moment.astimezone(UTC)
