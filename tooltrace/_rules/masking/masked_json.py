"""Writes a copied value as masked JSON of limited length.

Each string is masked before it is escaped, since an escape could hide a secret from the patterns.
"""

import json
import math
import sys
from json.encoder import encode_basestring as quote
from typing import Any

from tooltrace._rules.masking.copier import MAX_DEPTH
from tooltrace._rules.masking.json_text import Placeholder
from tooltrace._rules.masking.personal import MIN_INTEGER
from tooltrace._rules.masking.redactor import CUT, REDACTED, Redactor, cut

_CUT_JSON = quote(CUT)
# An entry gets at least this many characters. If room is short, the last entries are dropped.
_MIN_DICT_SHARE = 24
_MIN_LIST_SHARE = 120
_MIN_CONTAINER = 16
_MAX_CUT_KEY = 100
_LAST_ENTRY = 40


def dump_masked(
    copy: object, limit: int, redactor: Redactor, known: tuple[str, ...], *, spaced: bool
) -> tuple[str, bool]:
    """Return valid JSON of at most `limit` characters, and whether it holds the value unchanged.

    If the value is too long, its small parts stay whole and the large ones share the rest.
    """
    writer = _MaskingWriter(redactor, known, spaced)
    # Masking changes lengths, so a value of about the right size is written to see if it fits.
    if _estimate_size(copy, 2 * limit) <= 2 * limit:
        text = writer.write_whole(copy, 0)
        if len(text) <= limit:
            return text, writer.is_faithful
    return writer.write_within(copy, limit, 0), False


def dump_masked_prefix(copy: object, limit: int, redactor: Redactor, known: tuple[str, ...]) -> str:
    """Return the masked JSON text of a copy, cut to `limit` characters like any other text."""
    text = cut(_MaskingWriter(redactor, known, spaced=True, room=limit).write_whole(copy, 0), limit)
    # A cut changes how the last entry reads: `"token": nu…` no longer looks like a null.
    is_stable = text[-1] != CUT or redactor.is_clean(text[-_LAST_ENTRY:])
    return text if is_stable else redactor.text(text, limit)


class _MaskingWriter:
    """Writes masked JSON. Once `room` characters are written, it skips the remaining entries."""

    def __init__(
        self, redactor: Redactor, known: tuple[str, ...], spaced: bool, room: int = sys.maxsize
    ) -> None:
        self._room = room
        self._redactor = redactor
        self._known = known
        self._comma, self._colon = (", ", ": ") if spaced else (",", ":")
        self.is_faithful = True

    def write_whole(self, copy: Any, depth: int, name: str = "") -> str:
        """Return the uncut JSON of a value. `name` is the key above it or above its list."""
        cls = type(copy)
        if cls is not dict and cls is not list:
            is_kept = name and self._redactor.keeps_number(name, copy, self._known)
            text = json.dumps(copy) if is_kept else self._write_scalar(copy)
            self._room -= len(text)
            return text
        if depth > MAX_DEPTH:  # A shared value may sit deeper than where it was first read.
            self.is_faithful = False
            return _CUT_JSON
        self._room -= 1
        entries: list[str] = []
        taken: set[str] = set()
        for item in copy:
            prefix = ""
            if cls is dict:
                name, item = item, copy[item]
                prefix = self._write_key(name, min(len(name), self._room) + 1000, taken)
            self._room -= len(prefix) + 2 * bool(entries)
            entries.append(prefix + self.write_whole(item, depth + 1, name))
            if self._room < 0:
                break
        body = self._comma.join(entries)
        return f"{{{body}}}" if cls is dict else f"[{body}]"

    def write_within(self, copy: Any, room: int, depth: int) -> str:
        """Return valid JSON of at most `room` characters, which must be enough for an ellipsis."""
        if type(copy) is str:
            return self._write_string(copy, room)
        if (
            _estimate_size(copy, room) <= room
            and len(text := self.write_whole(copy, depth)) <= room
        ):
            return text
        if type(copy) in (dict, list) and room >= _MIN_CONTAINER and depth <= MAX_DEPTH:
            return self._write_container(copy, room, depth)
        return _CUT_JSON

    def _write_container(self, copy: Any, room: int, depth: int) -> str:
        """Return a dict or list in `room` characters, by sharing the room among its entries."""
        is_dict = type(copy) is dict
        more = _CUT_JSON + self._colon + _CUT_JSON if is_dict else _CUT_JSON
        min_share = _MIN_DICT_SHARE if is_dict else _MIN_LIST_SHARE
        room -= 2 + len(more)
        unclaimed = room
        taken = {_CUT_JSON}
        entries: list[tuple[int, int, str, object]] = []
        for key in copy:
            item = copy[key] if is_dict else key
            prefix = self._write_key(key, _MAX_CUT_KEY, taken) if is_dict else ""
            size = max(_estimate_size(item, room), len(_CUT_JSON))
            overhead = len(prefix) + len(self._comma)
            unclaimed -= overhead + min(size, min_share)
            if (unclaimed < 0 and entries) or room - overhead < len(_CUT_JSON):
                break
            room -= overhead
            entries.append((size, len(entries), prefix, item))
        parts = [""] * len(entries)
        # Smallest first: what a small value leaves over goes to the larger ones.
        for done, (_, index, prefix, item) in enumerate(sorted(entries)):
            waiting = len(entries) - done
            spare = room - (waiting - 1) * len(_CUT_JSON)
            text = self.write_within(item, min(max(room // waiting, min_share), spare), depth + 1)
            room -= len(text)
            parts[index] = prefix + text
        if len(entries) < len(copy):
            parts.append(more)
        body = self._comma.join(parts)
        return f"{{{body}}}" if is_dict else f"[{body}]"

    def _write_scalar(self, copy: Any) -> str:
        """Return the masked JSON of a string, number, constant or placeholder."""
        cls = type(copy)
        if cls is str:
            return quote(self._mask(copy, min(4 * len(copy), max(self._room, 0)) + len(REDACTED)))
        if cls is Placeholder:
            self.is_faithful = False
            return quote(copy.shown if copy.shown is REDACTED else self._mask(copy.shown, 200))
        if cls is float and not math.isfinite(copy):
            self.is_faithful = False
            return quote(json.dumps(copy))
        if cls is bool or copy is None:
            return "null" if copy is None else str(copy).lower()
        text = repr(copy)
        may_match = self._known or self._redactor.has_patterns or copy >= MIN_INTEGER
        if may_match and self._mask(text, 999) != text:
            return quote(REDACTED)
        return text

    def _write_key(self, key: str, limit: int, taken: set[str]) -> str:
        """Return a masked key and its colon. The key is numbered if `taken` already has it."""
        redactor = self._redactor
        if len(key) <= limit and key in redactor.plain_keys and not self._known:
            text = quote(key)
        else:
            # Masking the name in `password="password"` would give the value away.
            known = () if key.isidentifier() and redactor.kind_of(key) else self._known
            masked = redactor.text(key, limit, known)
            self.is_faithful &= masked == key
            text = quote(masked)
        if text in taken:  # Two keys that mask alike must not merge.
            text = f'{text[:-1]}#{len(taken)}"'
        taken.add(text)
        return text + self._colon

    def _write_string(self, text: str, room: int) -> str:
        """Return a masked JSON string of at most `room` characters, quotes and escapes included."""
        masked = self._mask(text, room - 2)
        quoted = quote(masked)
        while len(quoted) > room:  # escapes take up to six characters
            masked = masked[: min(len(masked) * (room - 3) // len(quoted), len(masked) - 1)]
            quoted = quote(masked + CUT)
        return quoted

    def _mask(self, text: str, limit: int) -> str:
        """Return `text` masked and cut, and note whether that changed it."""
        masked = self._redactor.text(text, limit, self._known)
        self.is_faithful &= masked == text
        return masked


def _estimate_size(copy: Any, cap: int) -> int:
    """Return roughly the length of `copy` as JSON, or else some number above `cap`."""
    size, pending = 0, [copy]
    while pending and size <= cap:
        item = pending.pop()
        cls = type(item)
        if cls is str:
            size += len(item) + 2
        elif cls is dict or cls is list:
            size += 1 + len(item) * (2 if cls is dict else 1)
            if size <= cap:
                pending += (*item, *item.values()) if cls is dict else item
        else:
            size += len(item.shown) + 2 if cls is Placeholder else len(str(item))
    return size
