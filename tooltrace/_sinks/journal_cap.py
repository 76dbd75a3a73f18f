"""Keeps a journal that nobody reads from filling the disk."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tooltrace._guard import ignoring
from tooltrace._model import journal_format, loaded_offsets

_BLOCK_BYTES = 4096
_AVERAGE_FILES_MEASURED = 1000


class SegmentLoss(NamedTuple):
    """What was lost with one deleted segment, apart from the lines that a reader had loaded."""

    calls: int
    # Earlier losses that the deleted segment reported. A new segment must report them again.
    reported: int


def enforce_cap(folder: Path, cap_bytes: int, segment_bytes: int) -> Iterator[SegmentLoss]:
    """Delete the oldest finished segments until the journal fits the cap, and yield each loss."""
    files = len(os.listdir(folder / journal_format.JOURNAL_FOLDER))  # noqa: PTH208 - 10x faster
    # Short scripts leave a small file each. With very many, a writer adds up their sizes only now
    # and then, at random, which bounds the average cost of opening a segment.
    if files * segment_bytes <= cap_bytes or _random_below(files) >= _AVERAGE_FILES_MEASURED:
        return
    sizes: dict[Path, int] = {}
    for segment in journal_format.list_segments(folder):
        with ignoring(OSError):
            sizes[segment] = max(segment.stat().st_size, _BLOCK_BYTES)
    excess = sum(sizes.values()) - cap_bytes
    if excess <= 0:
        return
    with loaded_offsets.open_and_lock(folder) as loaded:
        if not loaded.is_locked:
            # The lock's holder is already making room, so delete only past twice the cap. Start
            # with the newest segments, since the holder may be loading the oldest. If it has
            # loaded one of these too, those calls are stored and also counted as lost.
            excess, sizes = excess - cap_bytes, dict(reversed(sizes.items()))
        for segment, size in sizes.items():
            if excess <= 0:
                break
            with ignoring(FileNotFoundError):  # A reader or another writer got there first.
                if not journal_format.is_finished(segment):
                    continue
                loss = _count_loss(segment, loaded.by_segment.get(segment.name, 0), segment_bytes)
                segment.unlink()
                yield loss
                journal_format.lossy_marker(segment).unlink(missing_ok=True)
            excess -= size


def _count_loss(segment: Path, loaded_bytes: int, segment_bytes: int) -> SegmentLoss:
    """Count the calls that deleting `segment` loses, given how much of it has been loaded."""
    calls = reported = offset = 0
    unended = set()
    with segment.open("rb") as lines:
        for line in lines:
            offset += len(line)
            if (head := journal_format.read_head(line)) is None:
                continue
            if head.line == "start":
                unended.add(head.id)
            elif head.line == "end":
                unended.discard(head.id)
            if offset > loaded_bytes:
                calls += head.line == "end"
                reported += head.count
    # Calls with no end died with their process. That does not hold for a full segment, whose calls
    # may end in the next one, or for a lossy one, whose writer has counted them.
    if offset < segment_bytes and not journal_format.lossy_marker(segment).exists():
        calls += len(unended)
    return SegmentLoss(calls, reported)


def _random_below(bound: int) -> int:
    """Return a random integer from 0 to `bound` - 1."""
    # Not `random`: drawing from it would disturb a host that has seeded it.
    return int.from_bytes(os.urandom(4)) % bound
