"""Finds the words without which a pattern cannot match, so that most text is spared the patterns.

That saves a fifth of a call's cost. The words are read from the patterns themselves, so a new rule
needs no change here.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_BREAK, _UNKNOWN = " ", "?"
_BREAKING = {"CATEGORY_DIGIT", "CATEGORY_SPACE"}
_LETTERS_ALONE = bytes(byte if 97 <= byte <= 122 else ord(_BREAK) for byte in range(256))
# Successful results are full of these, so any other whole word makes a better cue.
_EVERYDAY = frozenset(
    {"please", "content", "service", "there", "your", "none", "null", "not", "key", "the", "was"}
    | {"password", "token", "client", "read", "file", "request", "has", "have", "been"}
)
# A way through a pattern: its most telling word so far, and the word that is being read.
_Paths = set[tuple[str, str]]


class Cues:
    """For patterns that are matched where a word starts."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._cues: set[str] = set()
        for pattern in sorted(patterns, key=len):
            paths = self._follow(_parser.parse(pattern), {("", _BREAK)})
            self._cues |= {best for best, _ in self._read(_UNKNOWN, paths)}
        self._words = frozenset(cue.strip().encode() for cue in self._cues if _is_whole(cue))
        parts = {cue.strip() for cue in self._cues if not _is_whole(cue)}
        parts = {part for part in parts if not any(other in part for other in parts - {part})}
        self._parts = tuple(part for part in parts if part.isascii())
        self._find_chinese = re.compile("|".join(parts - set(self._parts)) or "(?!)").search

    def found_in(self, lower: str) -> bool:
        """Say whether any of the patterns might match in this lower-case text."""
        for part in self._parts:
            if part in lower:
                return True
        words = lower.encode("ascii", "replace").translate(_LETTERS_ALONE).split()
        return not self._words.isdisjoint(words) or (
            not lower.isascii() and self._find_chinese(lower) is not None
        )

    def _follow(self, items: Iterable[tuple[object, Any]], paths: _Paths) -> _Paths:
        for kind, run in groupby(items, key=lambda item: str(item[0])):
            if kind == "LITERAL":
                paths = self._read("".join(_letter(code) for _, code in run), paths)
            elif not kind.startswith("ASSERT"):
                for _, held in run:
                    paths = paths and self._step(kind, held, paths)
        return paths

    def _step(self, kind: str, held: Any, paths: _Paths) -> _Paths:
        if kind == "SUBPATTERN":
            return self._follow(held[-1], paths)
        if kind == "BRANCH":
            return set().union(*(self._follow(branch, paths) for branch in held[1]))
        if kind.endswith("_REPEAT"):
            least, most, body = held
            once = self._follow(body, paths)
            more = self._follow(body, self._read(_UNKNOWN, once)) if most > 1 else set()
            if not least and not any(word.strip() for _, word in paths):
                # A word that may be left out is no cue.
                return paths | {(best, word) for best, _ in paths for _, word in once | more}
            return once | more | (set() if least else paths)
        choices = {_member(*member) for member in held} if kind == "IN" else {_UNKNOWN}
        choices = {_UNKNOWN} if _UNKNOWN in choices else choices
        return set().union(*(self._read(_BREAK if kind == "AT" else c, paths) for c in choices))

    def _read(self, text: str, paths: _Paths) -> _Paths:
        """Return the paths after `text`, less those that have met a cue that is already known."""
        left = set()
        for best, word in paths:
            for char in text:
                if char not in (_BREAK, _UNKNOWN):
                    word += char
                    continue
                ended, word = word + char.strip(_UNKNOWN), char.strip(_UNKNOWN)
                if ended in self._cues:
                    break
                best = max(best, ended, key=_worth) if ended.strip() else best
            else:
                left.add((best, word))
        return left


def _letter(code: int) -> str:
    return chr(code).lower() if chr(code).isalpha() else _BREAK


def _member(kind: object, held: Any) -> str:
    if str(kind) == "LITERAL":
        return _letter(held)
    return _BREAK if str(held) in _BREAKING else _UNKNOWN


def _is_whole(cue: str) -> bool:
    return cue[:1] == cue[-1:] == _BREAK and len(cue) > 2 and cue.isascii()


def _worth(cue: str) -> int:
    """Long words are rare, and whole ones are the quickest to look for."""
    if cue.strip() in _EVERYDAY and _is_whole(cue):
        return 20
    letters = len(cue.strip().encode())
    return letters + 20 * (letters > 2 and _is_whole(cue))
