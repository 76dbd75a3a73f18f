"""Erases lines from a segment that its writer may still have open.

They are overwritten with spaces where they lie. A writer of any release only appends, so it notices
nothing, and no other line or offset moves.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tooltrace._model.journal_format import read_head


def ids_in_segment(segment: Path, end: int) -> set[str]:
    """Return the ids on the segment's lines before the offset `end`."""
    with suppress(FileNotFoundError), segment.open("rb") as file:
        heads = (read_head(line) for _, line in _lines(file, 0, end))
        return {head.id for head in heads if head and head.id is not None}
    return set()


def blank_lines(segment: Path, start: int, end: int, is_erased: Callable[[str], bool]) -> None:
    """Overwrite with spaces the lines between two offsets whose id `is_erased`.

    Damaged lines are overwritten too, since they may belong to an erased call.
    """
    with suppress(FileNotFoundError), segment.open("r+b") as file:
        ranges = [
            (offset, len(line.removesuffix(b"\n")))
            for offset, line in _lines(file, start, end)
            if line.strip()
            and ((head := read_head(line)) is None or (head.id is not None and is_erased(head.id)))
        ]
        for offset, length in ranges:
            file.seek(offset)
            file.write(b" " * length)
        if ranges:
            file.flush()
            os.fsync(file.fileno())


def _lines(file: BinaryIO, offset: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield each line between two offsets, with its own offset."""
    file.seek(offset)
    while offset < end and (line := file.readline(end - offset)):
        yield offset, line
        offset += len(line)
