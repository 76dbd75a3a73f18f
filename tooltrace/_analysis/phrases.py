"""Finds the words that set a call, and the calls of its kind, apart from a tool's other calls.

A tool's results are a few templates with values filled in. A phrase stands for one template if the
calls that hold it differ only in values. A word is a value if it looks like one, or if it also
stands beside the same neighbour in calls without the phrase: "via truck" in both "via truck,
delivered" and "via truck, lost". Any other word that only some of those calls have shows that the
phrase spans two templates, as "Error: query" does. When in doubt a narrower phrase is chosen,
since a phrase that matches too little does no harm.

Sets of calls are held as the bits of an integer, and bit 0 is the call in question.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.corrections import normalize_phrase

_MAX_PHRASE_CHARS = 60
_MAX_PHRASE_WORDS = 8
# A shorter phrase may turn up by chance in later results.
_SAFE_PHRASE_CHARS = 16
_MAX_CHECKED = 200
# Names and numbers mark templates, as LOST or E1001 do, if a few common ones cover most calls.
_FREQUENT_CALLS, _FREQUENT_SHARE, _FREQUENT_COVER = 3, 0.2, 0.75
_CONFINED_SHARE = 0.9
_VALUE = "\0"

# What masking and cutting left, which the tool's own text does not hold.
_masking_mark = lazy(r"\[REDACTED\]|\w*(?:\[[REDACT]{0,8})?…|^<\d+ bytes>$", 0)
# What differs from one call to the next: a time, a path or an address.
_variable_part = lazy(r"[\w.:-]*(?:\d{4}-\d\d|\d:\d\d)[\w.:-]*|(?<![\w<])[\w:.~-]*/[^\s'\"]+")
_word = lazy(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+", 0)
# In JSON, a string with no colon after it, or a number.
_argument_value = lazy(r'"((?:[^"\\]|\\.)*)"(:?)|(\d+)')
_code_label = lazy(r"(?i)(?:http|status|code|errno)\W{0,4}$")
_negative = lazy(
    r"no|not|never|cannot|un(?:able|available|known|reachable)|fail\w*|sorry|closed|lost|down"
    r"|busy|denied|refused|invalid|missing|false|[不无未没失错]",
    0,
)


class CallText(NamedTuple):
    """The result or error text of one of a tool's calls."""

    text: str
    # As JSON. A result often repeats them.
    arguments: str | None
    # Whether its verdict is that of the call in question.
    has_same_verdict: bool = True


class _Word(NamedTuple):
    """A word of a call's text, and its place there."""

    # In lower case, or `_VALUE` for one that is surely a value.
    text: str
    start: int
    end: int
    # A number, or a name in the middle of a sentence.
    may_be_value: bool


class _Trigram(NamedTuple):
    """A word between its neighbours."""

    before: str
    word: str
    after: str
    may_be_value: bool


def distinctive_phrase(call: CallText, others: Sequence[CallText]) -> str | None:
    """Return a phrase of the call's text that only calls with the same template hold, or None."""
    index = _WordIndex([call, *others])
    best: dict[int, tuple[tuple[int, ...], str]] = {}
    for phrase, words, holders in index.phrases():
        if holders & ~index.same_verdict or (others and holders == index.all_calls):
            continue
        own = [w for w in words if index.is_confined(index.with_word[w.text], holders)]
        is_long_enough = sum(map(str.isalnum, phrase)) >= _SAFE_PHRASE_CHARS
        rank = (
            any(_negative().fullmatch(word.text) for word in own),
            sum(not word.may_be_value for word in own),
            len(own),
            -holders.bit_count(),
            is_long_enough,
            -len(phrase) if is_long_enough else len(phrase),
        )
        if holders not in best or rank > best[holders][0]:
            best[holders] = rank, phrase
    ranked = sorted(best.items(), key=lambda item: item[1][0], reverse=True)[:_MAX_CHECKED]
    return next((phrase for holders, (_, phrase) in ranked if index.is_one_template(holders)), None)


class _WordIndex:
    """An inverted index from each word, pair of words and trigram to the calls that have it."""

    def __init__(self, calls: Sequence[CallText]) -> None:
        self._call = calls[0]
        self._texts = [normalize_phrase(call.text) for call in calls]
        self.all_calls = 2 ** len(calls) - 1
        self.same_verdict = sum(call.has_same_verdict << n for n, call in enumerate(calls))
        self.with_word: dict[str, int] = defaultdict(int)
        self._with_pair: dict[tuple[str, str], int] = defaultdict(int)
        with_trigram: dict[_Trigram, int] = defaultdict(int)
        for number, call in enumerate(calls):
            bit = 1 << number
            for trigram in _trigrams(_words(call)):
                self.with_word[trigram.word] |= bit
                self._with_pair[trigram.before, trigram.word] |= bit
                self._with_pair[trigram.word, trigram.after] |= bit
                with_trigram[trigram] |= bit
        # A word of a template is still there in a call that has it as an argument too.
        for number, text in enumerate(self._texts):
            for word in self.with_word.keys() & _word().findall(text):
                self.with_word[word] |= 1 << number
        # A word that only one other call has says nothing about templates, so it is left out.
        self._trigrams = [
            (trigram, users)
            for trigram, users in with_trigram.items()
            if users & 1 or self.with_word[trigram.word].bit_count() > 1
        ]

    def phrases(self) -> Iterator[tuple[str, list[_Word], int]]:
        """Yield each run of the call's words with no value in it, and the calls that hold it."""
        words = _words(self._call)
        for first in range(len(words)):
            holders: Sequence[int] = range(len(self._texts))
            for last in range(first, min(first + _MAX_PHRASE_WORDS, len(words))):
                phrase = " ".join(self._call.text[words[first].start : words[last].end].split())
                if not self._may_be_quoted(words[last]) or len(phrase) > _MAX_PHRASE_CHARS:
                    break
                sought = normalize_phrase(phrase)
                holders = [number for number in holders if sought in self._texts[number]]
                yield phrase, words[first : last + 1], sum(1 << number for number in holders)

    def is_one_template(self, holders: int) -> bool:
        """Say whether these calls differ only in values."""
        with_frequent_value = 0
        for trigram, users in self._trigrams:
            having = self.with_word[trigram.word] & holders
            if (
                users & holders
                and having != holders
                and self.is_confined(self._with_pair[trigram.before, trigram.word], holders)
                and self.is_confined(self._with_pair[trigram.word, trigram.after], holders)
            ):
                if not trigram.may_be_value:
                    return False
                with_frequent_value |= having if _is_frequent(having, holders) else 0
        return with_frequent_value.bit_count() < _FREQUENT_COVER * holders.bit_count()

    @staticmethod
    def is_confined(calls: int, to: int) -> bool:
        """Say whether nearly all of the set `calls` lie in the set `to`."""
        return (calls & to).bit_count() >= _CONFINED_SHARE * calls.bit_count()

    def _may_be_quoted(self, word: _Word) -> bool:
        """Say whether a word may be in a phrase, which a value or a rare number may not."""
        is_number = word.may_be_value and any(map(str.isdigit, word.text))
        return word.text != _VALUE and (
            not is_number or _is_frequent(self.with_word[word.text], self.same_verdict)
        )


def _is_frequent(calls: int, among: int) -> bool:
    """Say whether the set `calls` is a sizeable part of the set `among`."""
    return calls.bit_count() >= max(_FREQUENT_CALLS, _FREQUENT_SHARE * among.bit_count())


def _words(call: CallText) -> list[_Word]:
    """Split a call's text into words, and mark as values its times, paths and echoed arguments."""
    text = call.text
    for pattern in (_masking_mark, _variable_part):
        # The blank keeps its length, so that each word keeps its place.
        text = pattern().sub(lambda found: "_" * len(found[0]), text)
    given = _argument_value().findall(call.arguments or "")
    echoes = [
        found.span()
        for value in {string or number for string, colon, number in given if not colon}
        if value and value in text
        for found in re.finditer(re.escape(value), text)
    ]
    words: list[_Word] = []
    for found in _word().finditer(text):
        start, end = found.span()
        is_echo = any(first <= start and end <= last for first, last in echoes)
        word = _VALUE if is_echo or found[0] != call.text[start:end] else found[0].casefold()
        is_name = bool(words) and found[0] != found[0].lower()
        is_number = any(map(str.isdigit, word))
        is_code = is_number and bool(_code_label().search(text, max(0, start - 10), start))
        words.append(_Word(word, start, end, (is_name or is_number) and not is_code))
    return words


def _trigrams(words: list[_Word]) -> Iterator[_Trigram]:
    """Yield each word that is not surely a value, with its two neighbours."""
    # All numbers count as the same neighbour.
    around = ["", *(_VALUE if word.text.isdigit() else word.text for word in words), ""]
    for place, word in enumerate(words):
        if word.text != _VALUE:
            yield _Trigram(around[place], word.text, around[place + 2], word.may_be_value)
