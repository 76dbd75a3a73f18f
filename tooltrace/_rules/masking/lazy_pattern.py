"""Regular expressions that cost nothing at import."""

import re
from collections.abc import Callable
from functools import cache, partial

# The start and end of a part of a text, as `re.Match.span` gives them.
TextRange = tuple[int, int]


def lazy(pattern: str, flags: int = re.ASCII) -> Callable[[], re.Pattern[str]]:
    """Return a function giving the compiled pattern, which its first call compiles."""
    return cache(partial(re.compile, pattern, flags))
