"""Looks past `\\uXXXX` escapes, in which `json.dumps` writes all text that is not ASCII."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.masking.shapes import Span

ESCAPE = lazy(r"\\{1,4}u((?!00[0-7])[0-9a-fA-F]{4})")


def find_behind_escapes(text: str, find: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """Yield the places in `text` of what `find` sees once each escape is its character."""
    places, removed = [], [0]
    for escape in ESCAPE().finditer(text):
        places.append(escape.start() - removed[-1])
        removed.append(removed[-1] + len(escape[0]) - 1)
    for start, end in find(ESCAPE().sub(lambda escape: chr(int(escape[1], 16)), text)):
        yield start + removed[bisect_left(places, start)], end + removed[bisect_left(places, end)]
