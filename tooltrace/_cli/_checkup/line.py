"""`Line`, the unit of `doctor`'s output."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

_NAMES_SHOWN = 5


class Line(NamedTuple):
    """One line of output, indented by `depth`. Only a mistake changes the exit code."""

    text: str
    level: Literal["fact", "warning", "mistake"] = "fact"
    depth: int = 0

    @property
    def is_mistake(self) -> bool:
        return self.level == "mistake"


def join_names(names: Iterable[str]) -> str:
    """Return the first few names with commas between them, and a count of the rest."""
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
