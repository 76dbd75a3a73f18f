"""A private, bounded copy of any value as plain data, with its secret parts marked.

The host's objects are read once, here. Everything after that works on the copy.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from tooltrace._capture.content.echoes import spellings
from tooltrace._capture.content.objects import Concealed, Named, Opaque, describe, unwrap

if TYPE_CHECKING:
    from tooltrace._capture.content.redactor import Redactor

REDACTED = "[REDACTED]"
CUT = "…"
MAX_DEPTH = 64
MAX_VALUES = 500_000
# Enough values to fill a record, for what follows a value that used up the allowance.
_RESERVE = 1_000
_MAX_INTEGER = 10**600
# In {"name": "DB_PASSWORD", "value": ...} one entry names the other.
_VALUE_KEYS = frozenset({"value", "Value"})
_NAME_KEYS = ("name", "key", "Name", "Key")
# Inside `credentials`, these are masked with the rest, but may appear elsewhere in the call.
_PUBLIC_KEYS = frozenset({"type", "scheme", "method", "user", "username", "name", "host", "region"})


class StandIn:
    """Recorded as `shown`; measured and hashed as `actual`."""

    __slots__ = ("actual", "shown")

    def __init__(self, shown: str, actual: object) -> None:
        self.shown = shown
        self.actual = actual


def _actual(stand_in: StandIn) -> object:
    return stand_in.actual


encode = msgspec.json.Encoder(enc_hook=_actual).encode
encode_sorted = msgspec.json.Encoder(enc_hook=_actual, order="sorted").encode


def flat_texts(mapping: dict[Any, Any], plain_keys: set[str], limit: int) -> list[str] | None:
    """Return the strings of a small dict of ordinary keys and scalars, which needs no snapshot."""
    texts = []
    for key, value in mapping.items():
        if type(key) is not str or key not in plain_keys:
            return None
        cls = type(value)
        if cls is str:
            limit -= len(value)
            texts.append(value)
        elif cls is int:
            if not -_MAX_INTEGER < value < _MAX_INTEGER:
                return None
        elif not (cls is bool or value is None or (cls is float and 1e-4 <= abs(value) < 1e16)):
            return None
    return texts if limit >= 0 else None


class Snapshot:
    """Copies values, and notes what it learns about them. Without a redactor it marks nothing."""

    def __init__(self, redactor: Redactor | None, max_chars: int = 64_000_000) -> None:
        self._redactor = redactor
        self._plain_keys = redactor.plain_keys if redactor else set()
        self._max_chars = max_chars
        self._allowance = MAX_VALUES
        self._hidden: list[object] = []
        # By identity: the original, its copy, and how many values and characters that holds.
        self._seen: dict[int, tuple[object, object, int, int]] = {}
        self.values = 0
        self.chars = 0
        # Every string that may need masking, at least once.
        self.texts: list[str] = []
        # The types that were converted, which tell a date from its text in a hash.
        self.conversions: set[str] = set()
        # JSON text of the copy is what should be recorded, as far as names and types go.
        self.is_plain = True
        # No two different values have this copy.
        self.is_identifiable = True
        self.has_renamed_keys = False
        # msgspec writes some floats differently from the json module.
        self._needs_json_module = False

    def take(self, value: object) -> Any:
        self._allowance = max(self._allowance, min(self.values + _RESERVE, 2 * MAX_VALUES))
        return self._copy(value, 0)

    def take_named(self, name: object, value: object) -> Any:
        copy = self.take(value)
        return self._hide(copy) if self._is_secret(self._copy(name, 0)) else copy

    def secrets(self) -> tuple[str, ...]:
        """Return the values that were masked by name."""
        return spellings(islice(_leaves(self._hidden), _RESERVE)) if self._hidden else ()

    def dump(self, copy: object) -> str:
        """Return the unmasked copy as `json.dumps(copy, ensure_ascii=False)` writes it."""
        if not self._needs_json_module:
            try:
                return msgspec.json.format(encode(copy), indent=0).decode()
            except UnicodeEncodeError:
                pass
        return json.dumps(copy, ensure_ascii=False, default=_actual)

    def canonical(self, copy: object) -> bytes:
        """Return bytes that are equal for equal values, whatever the order of their keys."""
        types = ",".join(sorted(self.conversions)).encode() if self.conversions else b""
        if not self._needs_json_module:
            try:
                return encode_sorted(copy) + types
            except UnicodeEncodeError:
                pass
        text = json.dumps(
            copy, ensure_ascii=False, default=_actual, sort_keys=True, separators=(",", ":")
        )
        return text.encode("utf-8", "surrogatepass") + types

    def _copy(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.chars += len(value)
            self.texts.append(value)
        elif cls is int:
            if not -_MAX_INTEGER < value < _MAX_INTEGER:
                bits = value.bit_length()
                identity = hex(value) if bits < self._max_chars // 16 else None
                return self._stand_in(Opaque(f"<integer of {bits} bits>", identity))
        elif cls is float:
            if value and not 1e-4 <= abs(value) < 1e16:
                self._needs_json_module = True
                self.is_plain &= math.isfinite(value)
        elif value is not None and cls is not bool:
            return self._copy_once(value, depth + 1)
        return value

    def _copy_once(self, value: Any, depth: int) -> Any:
        """Copy a compound value. One that is shared is read once, and counted each time."""
        if seen := self._seen.get(id(value)):
            _, copy, values, chars = seen
            if values < 0 or self.values + values > self._allowance:
                return self._stand_in(Opaque(CUT))
            self.values += values
            self.chars += chars
            return copy
        if self.chars > self._max_chars:
            self._allowance = min(self._allowance, self.values + _RESERVE)
        room = self._allowance - self.values
        if depth > MAX_DEPTH or room <= 0:
            return self._stand_in(Opaque(CUT))
        values, chars = self.values, self.chars
        self._seen[id(value)] = (value, None, -1, 0)  # met again before it is done, it is a cycle
        cls = type(value)
        try:
            if cls is dict:
                copy = self._copy_dict(value, depth, room)
            elif cls is list or cls is tuple:
                copy = self._copy_list(value, depth, room)
            else:
                copy = self._convert(value, depth, room)
        except Exception:  # a value may be half built, or change while it is read
            copy = self._stand_in(describe(value))
        self._seen[id(value)] = (value, copy, self.values - values, self.chars - chars)
        return copy

    def _copy_dict(self, value: dict[Any, Any], depth: int, room: int) -> dict[str, Any]:
        is_cut = len(value) > room
        # `copy` is one step, which no other thread can come between.
        items = list(islice(value.items(), _RESERVE)) if is_cut else value.copy().items()
        self.values += len(items)
        copy: dict[str, Any] = {}
        plain_keys, texts, chars = self._plain_keys, self.texts, 0
        for key, item in items:
            if type(item) is str:
                chars += len(item)
                texts.append(item)
            else:
                item = self._copy(item, depth)
            if type(key) is not str or key not in plain_keys:
                key = self._copy_key(key, copy)
                if self._is_secret(key) or (key in _VALUE_KEYS and self._names_secret(value)):
                    item = self._hide(item)
            chars += len(key)
            copy[key] = item
        self.chars += chars
        if is_cut:
            copy[CUT] = self._stand_in(Opaque(CUT))
        return copy

    def _copy_key(self, key: Any, siblings: dict[str, Any]) -> str:
        if type(key) is not str:
            self.conversions.add("key")
            key = self._copy(key, MAX_DEPTH - 2)
            if type(key) is not str:
                self.has_renamed_keys, self.is_plain = True, False
                key = key.shown if type(key) is StandIn else json.dumps(key, default=_shown)
        if key in siblings:
            self.is_identifiable = False
            key = f"{key}#{len(siblings)}"
        self.texts.append(key)
        if not self._redactor:
            self._plain_keys.add(key)
        elif not self._redactor.kind_of(key) and key not in _VALUE_KEYS:
            self._redactor.learn_key(key)
        return str(key)

    def _copy_list(self, value: Any, depth: int, room: int) -> list[Any]:
        copy = list(value[:room])
        self.values += len(copy)
        after_flag = False
        for index, item in enumerate(copy):
            if type(item) is str:
                self.chars += len(item)
                self.texts.append(item)
                if after_flag and not item.startswith("--"):
                    copy[index] = self._hide(item)
                after_flag = item[:2] == "--" and "=" not in item[:80] and self._is_secret(item)
                continue
            after_flag = False
            item = copy[index] = self._copy(item, depth)
            if type(item) is list and len(item) == 2 and self._is_secret(item[0]):
                copy[index] = [item[0], self._hide(item[1])]  # a header, as a pair
            elif self.values >= self._allowance and type(item) is StandIn:
                del copy[index + 1 :]
        if len(value) > room:
            copy.append(self._stand_in(Opaque(CUT)))
        return copy

    def _convert(self, value: Any, depth: int, room: int) -> Any:
        self.conversions.add(describe(value).description)
        content = value if type(value) is Opaque else unwrap(value, room + 1)
        if type(content) is Opaque:
            return self._stand_in(content)
        if type(content) is Concealed:
            return self._hide(self._copy(content.value, depth))
        if type(content) is Named:
            items = self._copy_list(content.items, depth, room)
            for index, name in enumerate(content.names[: len(items)]):
                if self._is_secret(name):
                    items[index] = self._hide(items[index])
            return items
        return self._copy(content, depth - 1 if type(content) in (dict, list) else depth)

    def _stand_in(self, opaque: Opaque) -> StandIn:
        self.is_plain = False
        self.is_identifiable &= opaque.identity is not None
        actual = opaque.description + (opaque.identity or "")
        self.chars += len(actual)
        return StandIn(opaque.description, actual)

    def _is_secret(self, name: object) -> bool:
        if self._redactor is None or type(name) is not str:
            return False
        return name != "PWD" and bool(self._redactor.kind_of(name))

    def _names_secret(self, entry: dict[Any, Any]) -> bool:
        return any(self._is_secret(entry.get(key)) for key in _NAME_KEYS)

    def _hide(self, copy: object) -> object:
        # That a password is missing is no secret, and is often the reason for a failure.
        if copy is None or type(copy) is bool or copy in ("", [], {}):
            return copy
        self.is_plain = False
        self._hidden.append(copy)
        return StandIn(REDACTED, copy)


def _shown(stand_in: StandIn) -> str:
    return stand_in.shown


def _leaves(copy: object) -> Iterator[str]:
    if type(copy) is str or type(copy) is int:
        yield str(copy)
    elif type(copy) is list:
        for item in copy:
            yield from _leaves(item)
    elif type(copy) is dict:
        yield from _leaves([item for key, item in copy.items() if key not in _PUBLIC_KEYS])
