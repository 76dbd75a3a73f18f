"""Looks past a terminal's colour codes, which may stand before a secret or inside its name."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.masking.shapes import Span

# As they are, or as JSON, a repr or a shell writes them. The second kind ends `tput sgr0`.
CODE = lazy(r"(?:\x1b|\\{1,4}(?:x1[bB]|u001[bB]|033|e))(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")


def find_behind_codes(text: str, find: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """Yield the places in `text` of what `find` sees once the codes are gone."""
    places, removed = [], [0]
    for code in CODE().finditer(text):
        places.append(code.start() - removed[-1])
        removed.append(removed[-1] + len(code[0]))
    for start, end in find(CODE().sub("", text)):
        yield start + removed[bisect_right(places, start)], end + removed[bisect_left(places, end)]


def blanked(text: str) -> str:
    """Return `text` with spaces for its codes, since a colour may be all that parts two words."""
    return CODE().sub(lambda code: " " * len(code[0]), text)
