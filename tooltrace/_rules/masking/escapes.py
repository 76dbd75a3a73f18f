"""Looks past escapes that may stand before a secret or inside its name.

These are a terminal's colour codes, and the `\\uXXXX` in which JSON may write non-ASCII text.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator

from tooltrace._rules.masking.lazy_pattern import TextRange, lazy

Find = Callable[[str], Iterable[TextRange]]

# A terminal's colour code, raw or as JSON, a repr or a shell writes it. `ESC ( B` is part of what
# `tput sgr0` prints.
COLOUR_CODE = lazy(r"(?:\x1b|\\{1,4}(?:x1[bB]|u001[bB]|033|e))(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")
ESCAPE = lazy(r"\\{1,4}u((?!00[0-7])[0-9a-fA-F]{4})")


def find_ignoring_colours(text: str, find: Find) -> Iterator[TextRange]:
    """Yield the places in `text` of what `find` sees once the colour codes are gone."""
    return _find_after_replacing(COLOUR_CODE(), lambda _: "", text, find)


def find_ignoring_escapes(text: str, find: Find) -> Iterator[TextRange]:
    """Yield the places in `text` of what `find` sees once each escape is its character."""
    return _find_after_replacing(ESCAPE(), lambda escape: chr(int(escape[1], 16)), text, find)


def blank_colour_codes(text: str) -> str:
    """Return `text` with spaces for its colour codes, since a code alone may separate words."""
    return COLOUR_CODE().sub(lambda code: " " * len(code[0]), text)


def _find_after_replacing(
    pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str], text: str, find: Find
) -> Iterator[TextRange]:
    """Run `find` on `text` with each match replaced, and yield its places in the original."""
    # Where each replacement lies in the new text, and how much shorter that text is by then.
    starts, ends, removed = [], [], [0]
    for match in pattern.finditer(text):
        length = len(replacement(match))
        starts.append(match.start() - removed[-1])
        ends.append(starts[-1] + length)
        removed.append(removed[-1] + len(match[0]) - length)
    for start, end in find(pattern.sub(replacement, text)):
        yield start + removed[bisect_right(ends, start)], end + removed[bisect_left(starts, end)]
