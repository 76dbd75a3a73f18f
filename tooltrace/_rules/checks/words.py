"""Splits names and descriptions, in English and Chinese, into terms that can be compared."""

import re

_HAN = "\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(rf"[{_HAN}]+|[^\W_{_HAN}]+")
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|es|ed|[sey])$")
_FILLER = {
    *("a", "an", "and", "by", "call", "can", "do", "does", "for", "from", "function", "given"),
    *("helper", "in", "is", "it", "of", "on", "or", "some", "specified", "that", "the", "this"),
    *("to", "tool", "use", "used", "useful", "when", "will", "with", "you"),
}
_CHINESE_FILLER = re.compile("这是|这个|一个|用于|用来|可以|工具|函数|功能|指定|的|该|此")
# Verbs that make no difference to a model that is choosing a tool.
_SAME_VERB = dict.fromkeys(("fetch", "retrieve", "return", "returns", "lookup", "obtain"), "get")


def words_in(text: str) -> list[str]:
    """Split at spaces, punctuation and camel case, in lower case."""
    return _WORD.findall(_CAMEL_CASE_BREAK.sub(" ", text).casefold())


def terms_in(text: str) -> frozenset[str]:
    """Return the stems that carry meaning. Chinese has no spaces, so it gives character pairs."""
    terms: set[str] = set()
    for word in words_in(_CHINESE_FILLER.sub(" ", text)):
        if re.match(f"[{_HAN}]", word):
            terms.update(word[at : at + 2] for at in range(max(len(word) - 1, 1)))
        elif word not in _FILLER:
            terms.add(_ENDING.sub("", _SAME_VERB.get(word, word)))
    return frozenset(terms)


def overlap(ours: frozenset[str], theirs: frozenset[str]) -> float:
    """Return the Jaccard similarity of two sets of terms, or 0 if either is empty."""
    return len(ours & theirs) / len(ours | theirs) if ours and theirs else 0.0
