"""Looks for the words without which no text rule can match, so that most text is spared the rules.

Without this, a call would cost over half as much again.
"""

import re
from collections.abc import Collection

_LETTERS_ALONE = bytes(byte if 97 <= byte <= 122 else ord(" ") for byte in range(256))


class Cues:
    """Tests text for the words without which no text rule can match.

    `words` must stand alone, and `parts` may stand inside a word. Skipping the rules for text
    without a cue saves over a third of a call's cost.
    """

    def __init__(self, words: Collection[str], parts: Collection[str]) -> None:
        self._words = frozenset(word.encode() for word in words)
        self._parts = tuple(part for part in parts if part.isascii())
        chinese = (part for part in parts if not part.isascii())
        self._find_chinese = re.compile("|".join(chinese) or "(?!)").search

    def found_in(self, lower: str) -> bool:
        """Say whether any of the patterns might match in this lower-case text."""
        for part in self._parts:
            if part in lower:
                return True
        words = lower.encode("ascii", "replace").translate(_LETTERS_ALONE).split()
        return not self._words.isdisjoint(words) or (
            not lower.isascii() and self._find_chinese(lower) is not None
        )
