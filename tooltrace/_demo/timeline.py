"""Spreads the demo's calls, which take only seconds to record, over the last few days."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tooltrace._files import write_atomically
from tooltrace._model import journal_format
from tooltrace._model.catalogue import DefinitionRecord, ToolsetRecord, TurnRecord
from tooltrace._store.local import lines

_PERIOD = timedelta(days=4)
# Most conversations fall in the last day, which is what the board and the reports open with.
_LAST_DAY, _LAST_DAY_SHARE = timedelta(hours=22), 0.7


def copy_with_made_up_times(
    source: Path, target: Path, starts: Sequence[datetime], now: datetime
) -> None:
    """Copy a journal, moving each conversation from its time in `starts` to a made-up one."""
    shifts = [
        now - _made_up_age(number / len(starts)) - start for number, start in enumerate(starts)
    ]
    entries: list[object] = []
    for segment in journal_format.list_segments(source):
        for entry in map(lines.parse, segment.read_bytes().splitlines()):
            if isinstance(entry, lines.EndLine | TurnRecord):
                shift = shifts[max(bisect_right(starts, entry.started_at) - 1, 0)]
                entry = replace(entry, started_at=entry.started_at + shift)
                if isinstance(entry, lines.EndLine):
                    events = tuple(replace(e, at=e.at + shift) for e in entry.events)
                    entry = replace(entry, events=events)
                entries.append(entry)
            elif isinstance(entry, DefinitionRecord | ToolsetRecord):
                entries.append(entry)
    segment = journal_format.new_segment_path(target)
    write_atomically(segment, msgspec.json.Encoder().encode_lines(entries))


def _made_up_age(progress: float) -> timedelta:
    """Return how long ago a conversation began, given its place in the demo from 0 to 1."""
    left = 1 - progress
    if left <= _LAST_DAY_SHARE:
        return _LAST_DAY * left / _LAST_DAY_SHARE
    return _LAST_DAY + (_PERIOD - _LAST_DAY) * (left - _LAST_DAY_SHARE) / (1 - _LAST_DAY_SHARE)
