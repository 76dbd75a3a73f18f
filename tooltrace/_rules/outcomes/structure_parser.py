"""Reads a structure back from its JSON or Python text, also when that is long or was cut."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from tooltrace._rules.masking.lazy_pattern import lazy

WHOLE_CHARS = 8192
_HEAD_CHARS = 200
_TAIL_CHARS = 120
_MAX_DECODED_CHARS = 2**20
_BLOCK_END_CHARS = 2000
_MAX_TOKENS = 600
_CONSTANTS = {
    "true": True,
    "false": False,
    "null": None,
    "True": True,
    "False": False,
    "None": None,
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}

_token = lazy(
    r"""(?s)"((?:[^"\\]++|\\.)*+)(?:"|\\?$)|'((?:[^'\\]++|\\.)*+)(?:'|\\?$)"""
    r"""|([{}\[\](),])|([^\s"'{}\[\](),:]++)"""
)
_escape = lazy(r"\\(u[0-9a-fA-F]{4}|.)")
_opens_a_structure = lazy(r"""\s{0,50}(?:\[\s{0,50})?\{\s{0,50}["']""")
_opens_a_text_block = lazy(
    r"""(?:\{\s{0,50}["']content["']: ?(?=\[))?"""
    r"""(?:\[\s{0,50})?\{\s{0,50}["']type["']: ?["']text["']"""
)
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


class StructureParser:
    """Parses a structure out of text, and skips the work if it holds none of `keys`."""

    def __init__(self, keys: frozenset[str]) -> None:
        self._keys = keys
        initials = "".join(sorted({key[0] for key in keys}))
        self._key = lazy(f'"(?=[{initials}])(?:{"|".join(sorted(keys))})":')

    def read(self, text: str) -> object:
        """Return as much of the structure as bears on the outcome, or None for other text."""
        if len(text) <= WHOLE_CHARS:
            try:
                if text[0] == "{":
                    keys = _top_level.decode(text)
                    if self._keys.isdisjoint(keys) and not ("text" in keys and "type" in keys):
                        return {}
                return msgspec.json.decode(text)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                ends = text
        else:
            ends = text[:_HEAD_CHARS] + text[-_TAIL_CHARS:]
        if not _opens_a_structure().match(text):
            return None
        if _opens_a_text_block().match(text):
            return _read_blocks(text)
        if not self._key().search(ends.replace("'", '"')):
            return {}
        value, closed = _parse(text[:WHOLE_CHARS])
        if type(value) is dict and not closed:
            return value | self._closing_fields(text[-_TAIL_CHARS:])
        return value

    def _closing_fields(self, tail: str) -> dict[Any, Any]:
        """Return the top-level fields at the end of a structure too long to parse whole."""
        for key in self._key().finditer(tail.replace("'", '"')):
            # A field is at the top level if the brace that closes its structure ends the text.
            value, closed = _parse("{" + tail[key.start() :])
            if closed and type(value) is dict:
                return value
        return {}


def string_at(text: str, start: int) -> str:
    """Return the value of the string literal that begins at `start`, or its first part."""
    token = _token().match(text, start, start + WHOLE_CHARS)
    return _parse_string(token) if token else ""


def _read_blocks(text: str) -> object:
    """Return content blocks with both ends of their text, since a closing line may decide."""
    if len(text) <= _MAX_DECODED_CHARS:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode(text)
    if len(text) > 2 * _BLOCK_END_CHARS:
        head, tail = text[:_BLOCK_END_CHARS], text[-_BLOCK_END_CHARS:]
        # Both cuts are at an escaped line break, so they lie inside strings and split no word.
        head_end, tail_start = head.rfind("\\n"), tail.find("\\n")
        text = head[:head_end] + tail[tail_start:] if min(head_end, tail_start) >= 0 else head
    return _parse(text)[0]


def _parse(text: str) -> tuple[object, bool]:
    """Parse JSON or a Python literal leniently. Return the value, and whether it was complete.

    If other text follows the value, it is None.
    """
    open_values: list[tuple[str, list[object]]] = []
    # Whether the current item already has its value, as in `Decimal('1')`, which has two tokens.
    filled = False
    for count, token in enumerate(_token().finditer(text)):
        mark, word = token.group(3, 4)
        if count > _MAX_TOKENS:
            break
        if mark in ("{", "[", "("):
            if filled:
                open_values[-1][1].pop()
            open_values.append((mark, []))
            filled = False
        elif mark == ",":
            filled = False
        elif mark:
            value = _close_container(open_values)
            if not open_values:
                return (None, False) if text[token.end() :].strip() else (value, True)
            filled = True
        elif not filled:
            bracket, items = open_values[-1]
            items.append(_parse_scalar(word) if word else _parse_string(token))
            filled = bracket != "{" or len(items) % 2 == 0
    value = None
    while open_values:
        value = _close_container(open_values)
    return value, False


def _close_container(open_values: list[tuple[str, list[object]]]) -> object:
    """Finish the innermost open list or dict, add it to its parent, and return it."""
    bracket, items = open_values.pop()
    value: object = items
    if bracket == "{":
        pairs = zip(items[::2], items[1::2], strict=False)
        value = {key: item for key, item in pairs if type(key) is str}
    if open_values:
        open_values[-1][1].append(value)
    return value


def _parse_scalar(word: str) -> object:
    """Return an unquoted word as an integer or a constant, or None if it is neither."""
    if word.removeprefix("-").isdecimal() and len(word) < 100:
        return int(word)
    return _CONSTANTS.get(word)


def _parse_string(token: re.Match[str]) -> str:
    """Return the value of a string literal, which may be cut short."""
    text = token[1] or token[2] or ""
    # The last word of a cut string could be half of a secret, which masking would not know.
    if token[0][-1] != token[0][0]:
        text = text.rpartition(" ")[0] + "…"
    return _escape().sub(
        lambda found: (
            chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES.get(found[1], found[1])
        ),
        text,
    )
