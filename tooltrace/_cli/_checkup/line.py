"""`Line`, the unit of `doctor`'s output."""

from typing import Literal, NamedTuple


class Line(NamedTuple):
    """One line of output, indented by `depth`. Only a mistake changes the exit code."""

    text: str
    level: Literal["fact", "warning", "mistake"] = "fact"
    depth: int = 0

    @property
    def is_mistake(self) -> bool:
        return self.level == "mistake"
