"""Keeps a journal that nobody reads from filling the disk."""

import os
from pathlib import Path

from tooltrace._guard import ignoring, warn_once
from tooltrace._model import journal_format

_BLOCK_BYTES = 4096
_FILES_WEIGHED_ON_AVERAGE = 1000


def enforce_cap(folder: Path, cap_bytes: int, segment_bytes: int) -> int:
    """Delete the oldest finished segments past the cap, and return how many calls they held."""
    files = len(os.listdir(folder / journal_format.JOURNAL_FOLDER))  # noqa: PTH208 - 10x faster
    # Short scripts leave a small file each. With very many, writers take turns at weighing them.
    if files * segment_bytes <= cap_bytes or _random_below(files) >= _FILES_WEIGHED_ON_AVERAGE:
        return 0
    sizes: dict[Path, int] = {}
    for segment in journal_format.list_segments(folder):
        with ignoring(OSError):
            sizes[segment] = max(segment.stat().st_size, _BLOCK_BYTES)
    excess = sum(sizes.values()) - cap_bytes
    lost = 0
    for segment, size in sizes.items():
        if excess <= 0:
            break
        try:
            if not journal_format.is_finished(segment):
                continue
            with segment.open("rb") as lines:
                calls = sum(line.startswith(journal_format.END_PREFIX) for line in lines)
            segment.unlink()
            lost += calls
            journal_format.lossy_marker(segment).unlink(missing_ok=True)
        except FileNotFoundError:
            pass  # A reader or another writer got there first.
        excess -= size
    if lost:
        warn_once(
            "journal cap",
            f"nothing has read the journal in {folder}, so its oldest calls are being deleted: "
            "run `tooltrace report` now and then, or set TOOLTRACE_STORE=off",
        )
    return lost


def _random_below(bound: int) -> int:
    # Not `random`: drawing from it would disturb a host that has seeded it.
    return int.from_bytes(os.urandom(4)) % bound
