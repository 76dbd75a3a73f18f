"""One thing that `doctor` says."""

from typing import Literal, NamedTuple


class Line(NamedTuple):
    text: str
    level: Literal["fact", "warning", "mistake"] = "fact"
    depth: int = 0

    @property
    def is_mistake(self) -> bool:
        return self.level == "mistake"
