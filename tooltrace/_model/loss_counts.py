"""Keeps the counts of lost calls that no journal line holds, in the names of empty files.

    journal/<source>.<total>.lost     calls that a program could not write to this store
    journal/<source>.<total>.unsent   calls or spans that a program dropped on their way to `serve`

An empty file fits on a full disk. A source is a random id whose total only grows, and readers take
its highest. So a total counts once, however often it is saved.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tooltrace._model import journal_format

LossKind = Literal["lost", "unsent"]
# The header of an OTLP export in which a sender gives its `LossCount`.
HEADER = "tooltrace-dropped-spans"
_TEXT = re.compile(r"([0-9a-f]{16})\.([0-9]{1,12})")


class LossCount(NamedTuple):
    """How many calls one source has lost so far."""

    source: str
    total: int

    def __str__(self) -> str:
        return f"{self.source}.{self.total}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read what `str` wrote, or return None for any other text."""
        found = _TEXT.fullmatch(text)
        return cls(found[1], int(found[2])) if found else None


def save(folder: Path, kind: LossKind, count: LossCount, previous_total: int) -> None:
    """Save a source's total, and remove the file of its previous one."""
    journal_format.read_manifest(folder)  # This refuses a store of a newer format.
    journal = folder / journal_format.JOURNAL_FOLDER
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    journal.mkdir(mode=0o700, exist_ok=True)
    if count.total > previous_total:
        (journal / f"{count}.{kind}").touch(mode=0o600)
        (journal / f"{count.source}.{previous_total}.{kind}").unlink(missing_ok=True)


def save_if_higher(folder: Path, kind: LossKind, count: LossCount) -> None:
    """Save a total that another process reports, unless a higher one of its source is saved."""
    save(folder, kind, count, totals(folder, kind).get(count.source, 0))


def totals(folder: Path, kind: LossKind) -> dict[str, int]:
    """Return each source's highest total."""
    return dict(sorted(count for _, count in _list_saved(folder, kind)))


def expire(folder: Path, before_seconds: float) -> None:
    """Remove the totals that last grew before a time, in seconds since 1970."""
    for path, _ in (*_list_saved(folder, "lost"), *_list_saved(folder, "unsent")):
        if path.stat().st_mtime < before_seconds:
            path.unlink()


def new_source() -> str:
    """Return a random id under which to save a new total."""
    return os.urandom(8).hex()


def _list_saved(folder: Path, kind: LossKind) -> Iterator[tuple[Path, LossCount]]:
    """Yield the file of each saved total of this kind, with the total that its name gives."""
    for path in (folder / journal_format.JOURNAL_FOLDER).glob(f"*.{kind}"):
        if count := LossCount.parse(path.stem):
            yield path, count
