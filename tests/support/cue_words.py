"""Reads from the text rules' patterns the words without which they cannot match.

After changing a pattern, run `python tests/support/cue_words.py` to write the list anew.
"""

import textwrap
from collections.abc import Iterable
from itertools import chain, groupby
from pathlib import Path
from re import _parser
from typing import Any

from tooltrace._rules.outcomes import shell, text_rules

LIST = Path(text_rules.__file__).with_name("cue_words.py")
# Every pattern that `judge_text` skips for text without a cue.
PATTERNS = (
    *chain(*text_rules.OPENINGS.values(), *text_rules.SHORT_REPLIES.values()),
    text_rules._EXCEPTION,
    shell.STALLED,
)

_BREAK, _UNKNOWN = " ", "?"
_BREAKING = {"CATEGORY_DIGIT", "CATEGORY_SPACE"}
# Successful results are full of these, so any other whole word makes a better cue.
_EVERYDAY = frozenset(
    {"please", "content", "service", "there", "your", "none", "null", "not", "key", "the", "was"}
    | {"password", "token", "client", "read", "file", "request", "has", "have", "been"}
    | {"text", "does", "old"}
)
# A way through a pattern: its most telling word so far, and the word that is being read.
_Paths = set[tuple[str, str]]


class CueFinder:
    """Finds the cues of patterns that are matched where a word starts."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._cues: set[str] = set()
        for pattern in sorted(patterns, key=len):
            paths = self._follow(_parser.parse(pattern), {("", _BREAK)})
            self._cues |= {best for best, _ in self._read(_UNKNOWN, paths)}
        self.words = sorted({cue.strip() for cue in self._cues if _is_whole(cue)})
        parts = {cue.strip() for cue in self._cues if not _is_whole(cue)}
        self.parts = sorted(p for p in parts if not any(other in p for other in parts - {p}))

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


def an_example(items, random):
    """Text that the parsed pattern takes, look-arounds aside."""
    text = ""
    for kind, held in ((str(kind), held) for kind, held in items):
        if kind == "LITERAL":
            text += chr(held)
        elif kind == "BRANCH":
            text += an_example(random.choice(held[1]), random)
        elif kind == "SUBPATTERN":
            text += an_example(held[-1], random)
        elif kind.endswith("_REPEAT"):
            count = random.randint(held[0], min(held[1], held[0] + 2))
            text += "".join(an_example(held[2], random) for _ in range(count))
        elif kind == "IN" and all(str(member) == "LITERAL" for member, _ in held):
            text += chr(random.choice(held)[1])
        elif kind in {"IN", "ANY", "NOT_LITERAL"}:
            text += random.choice("x7 ")
    return text


def module_text() -> str:
    """Return the source of the module that lists the cues of today's patterns."""
    found = CueFinder(PATTERNS)
    lists = {"WORDS": found.words, "PARTS": found.parts}
    wrapped = (
        f'{name} = """\n{textwrap.fill(" ".join(each), 100 if name == "WORDS" else 50)}\n"""\n'
        for name, each in lists.items()
    )
    header = '"""The cues of the text rules. `tests/support/cue_words.py` writes this file."""\n'
    return "\n".join([header, *wrapped])


if __name__ == "__main__":
    LIST.write_text(module_text(), "utf-8")
