"""Copies any value as plain data of bounded size, with its secret parts marked.

The host's objects are read once, here. Everything after that works on the copy.
"""

import json
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from tooltrace._guard import reraise_interrupt
from tooltrace._rules.masking.assignments import NUMBER_KEY, is_long_number
from tooltrace._rules.masking.commands import find_in_arguments
from tooltrace._rules.masking.json_text import MAX_FLOAT, MIN_FLOAT, Placeholder
from tooltrace._rules.masking.known_secrets import encoded_forms
from tooltrace._rules.masking.names import MAX_NAME, Kind, is_working_directory
from tooltrace._rules.masking.objects import NamedItems, Opaque, SecretValue, describe, read_object
from tooltrace._rules.masking.personal import MIN_INTEGER
from tooltrace._rules.masking.redactor import CUT, REDACTED, Redactor
from tooltrace._rules.masking.siblings import DEPENDENT_KEYS, secret_keys

MAX_DEPTH = 64
MAX_VALUES = 500_000
# Once the allowance is used up, later entries of a dict still get a few values each.
_ENTRY_RESERVE = 50
_RESERVE = 1_000
_MAX_INTEGER_BITS = 2_000
_MAX_COMMAND_WORDS = 200
_MAX_FLAT_CHARS = 2_000
# Inside `credentials`, these are masked with the rest, but may appear elsewhere in the call.
_PUBLIC_KEYS = frozenset({"type", "scheme", "method", "user", "username", "name", "host", "region"})


def flat_strings(mapping: dict[Any, Any], redactor: Redactor) -> str | None:
    """Return the strings of a small dict of harmless keys and scalars, one on each line.

    Such a dict needs no copy. For any other dict, return None.
    """
    strings, plain_keys = "", redactor.plain_keys
    for key, item in mapping.items():
        if type(key) is not str or key not in plain_keys:
            return None
        cls = type(item)
        if cls is str:
            if len(item) + len(strings) > _MAX_FLAT_CHARS:
                return None
            strings = f"{strings}\n{item}"
        elif cls is int or cls is float:
            if item and not MIN_FLOAT <= abs(item) < MIN_INTEGER:
                return None
        elif cls is not bool and item is not None:
            return None
    if DEPENDENT_KEYS.isdisjoint(mapping) or not secret_keys(mapping, redactor):
        return strings
    return None


class ValueCopier(Struct, gc=False):
    """Copies values as plain data, and notes their size and secrets along the way.

    Without a redactor, it marks no secrets.
    """

    _redactor: Redactor | None
    _max_chars: int
    # How many values may be copied.
    _allowance: int = MAX_VALUES
    _reserve: int = _RESERVE
    _hidden: list[object] = []
    # Maps an object's id to the object, its copy, and the number of values and characters in it.
    _seen: dict[int, tuple[object, object, int, int]] = {}
    values: int = 0
    chars: int = 0
    # The strings and long numbers among the values, in the order in which JSON first writes them.
    texts: list[str] = []
    # The types that were converted, which tell a date from its text in a hash.
    conversions: frozenset[str] = frozenset()
    # The JSON text of the copy can be recorded as it is, unless one of `texts` holds a secret.
    is_plain: bool = True
    # No other value would give the same copy, so the copy's hash identifies the value.
    is_identifiable: bool = True
    has_renamed_keys: bool = False
    is_cut: bool = False
    # msgspec writes some floats differently from the json module.
    has_odd_floats: bool = False

    def copy_value(self, value: object) -> Any:
        """Return the copy of `value`, in which each secret part is a `Placeholder`."""
        return self._copy(value, 0)

    def copy_named_value(self, name: object, value: object) -> Any:
        """Return the copy of `value`, hidden whole if `name` is a secret's."""
        return self._hide_by_name(self._copy(name, 0), self.copy_value(value))

    def secrets(self) -> tuple[str, ...]:
        """Return the values that were masked by name."""
        return encoded_forms(islice(_secret_leaves(self._hidden), _RESERVE)) if self._hidden else ()

    def _copy(self, value: Any, depth: int) -> Any:
        """Copy a value. A scalar is its own copy, and is only counted."""
        cls = type(value)
        if cls is str:
            self.chars += len(value)
            self.texts.append(value)
        elif cls is int:
            if (bits := value.bit_length()) > _MAX_INTEGER_BITS:
                identity = hex(value) if bits < self._max_chars // 16 else None
                return self._placeholder_for(Opaque(f"<integer of {bits} bits>", identity))
            if value >= MIN_INTEGER:
                self.texts.append(str(value))
        elif cls is float:
            if value and not MIN_FLOAT <= abs(value) < MAX_FLOAT:
                self.has_odd_floats = True
                self.is_plain &= math.isfinite(value)
            elif value >= MIN_INTEGER:
                self.texts.append(repr(value))
        elif value is not None and cls is not bool:
            return self._copy_compound(value, depth + 1)
        return value

    def _copy_compound(self, value: Any, depth: int) -> Any:
        """Copy a container or object. One that is shared is read once, and counted each time."""
        if seen := self._seen.get(id(value)):
            _, copy, values, chars = seen
            if values < 0 or self.values + values > self._allowance:
                return self._mark_cut()
            self.values += values
            self.chars += chars
            return copy
        if self.chars > self._max_chars:
            self._allowance = min(self._allowance, self.values + _RESERVE)
        room = self._allowance - self.values
        if depth > MAX_DEPTH or room <= 0:
            return self._mark_cut()
        values, chars = self.values, self.chars
        self._seen[id(value)] = (value, None, -1, 0)  # Meeting this entry again means a cycle.
        cls = type(value)
        try:
            if cls is dict:
                copy = self._copy_dict(value, depth, room)
            elif cls is list or cls is tuple:
                copy = self._copy_list(value, depth)
            else:
                copy = self._copy_object(value, depth, room)
        except Exception as fault:  # a value may be half built, or change while it is read
            reraise_interrupt(fault)
            copy = self._placeholder_for(describe(value))
        self._seen[id(value)] = (value, copy, self.values - values, self.chars - chars)
        return copy

    def _copy_dict(self, value: dict[Any, Any], depth: int, room: int) -> dict[str, Any]:
        """Copy a dict, and hide each value that its key or another entry shows to be secret."""
        is_cut = len(value) > _RESERVE and len(value) > room
        # `dict.copy` is atomic, so another thread cannot change the dict while it is read.
        items = list(islice(value.items(), _RESERVE)) if is_cut else value.copy().items()
        self.values += len(items)
        copy: dict[str, Any] = {}
        redactor, chars = self._redactor, 0
        for key, item in items:
            cls = type(item)
            if cls is str:
                chars += len(item)
                self.texts.append(item)
            elif cls is int or cls is float:
                if not (MIN_FLOAT <= item < MIN_INTEGER or item == 0):
                    item = self._copy(item, depth)
            elif cls is not bool and item is not None:
                if self.values >= self._allowance and self._reserve > 0:
                    self._reserve -= _ENTRY_RESERVE
                    self._allowance = self.values + _ENTRY_RESERVE
                item = self._copy(item, depth)
            if (
                type(key) is not str
                or self.has_renamed_keys
                or (redactor and key not in redactor.plain_keys)
            ):
                key = self._copy_key(key, copy)
                if not (cls is str and is_working_directory(key, item)):
                    item = self._hide_by_name(key, item)
            chars += len(key)
            copy[key] = item
        self.chars += chars
        if redactor and not DEPENDENT_KEYS.isdisjoint(copy):
            for key in secret_keys(copy, redactor):
                copy[key] = self._hide(copy[key])
        if "args" in copy and type(copy["args"]) is list and type(copy.get("command")) is str:
            copy["args"] = self._hide_command_passwords([copy["command"], *copy["args"]])[1:]
        if is_cut:
            copy[CUT] = self._mark_cut()
        return copy

    def _copy_key(self, key: Any, siblings: dict[str, Any]) -> str:
        """Return a key as text that differs from all the keys in `siblings`."""
        if type(key) is not str:
            self.conversions |= {"key"}
            original, key = key, self._copy(key, MAX_DEPTH - 2)
            if type(key) is not str:
                self.has_renamed_keys, self.is_plain = True, False
            if type(original) is bytes and len(original) <= MAX_NAME:
                key = original.decode("latin-1")  # Redis and raw headers name things in bytes
            elif type(key) is not str:
                self.is_identifiable &= type(key) is not Placeholder
                key = (
                    key.shown
                    if type(key) is Placeholder
                    else json.dumps(key, default=_placeholder_text, ensure_ascii=False)
                )
        if key in siblings:
            self.is_identifiable = False
            key = f"{key}#{len(siblings)}"
        if self._redactor:
            self.is_plain &= self._redactor.learn_key(key)
        return str(key)

    def _copy_list(self, value: Any, depth: int) -> list[Any]:
        """Copy a list, and hide the values of secret options, header pairs and commands in it."""
        copy: list[Any] = []
        flag, has_option = None, False
        for item in value:
            is_too_long = self.chars > self._max_chars and len(copy) > _RESERVE
            if self.values >= self._allowance or is_too_long:
                copy.append(self._mark_cut())
                break
            self.values += 1
            item = self._copy(item, depth)
            if type(item) is str:
                has_option |= item[:1] == "-"
                is_flag = has_option and item[:2] == "--"
                copy.append(self._hide_by_name(flag, item) if flag and not is_flag else item)
                flag = item if is_flag and self._is_secret_name(item) else None
                continue
            if type(item) is list and len(item) == 2 and self._is_secret_name(item[0]):
                item = [item[0], self._hide_by_name(item[0], item[1])]  # a header, as a pair
            copy.append(item)
            flag = None
        if len(copy) == 2 and self._is_secret_header(value[0]):
            copy[1] = self._hide(copy[1])
        return self._hide_command_passwords(copy) if has_option else copy

    def _hide_command_passwords(self, copy: list[Any]) -> list[Any]:
        """Hide the passwords in a list that is a program and its arguments."""
        if self._redactor:
            words = [item if type(item) is str else "-" for item in copy[:_MAX_COMMAND_WORDS]]
            for index, start in find_in_arguments(words):
                self._hide(words[index][start:])
                copy[index] = Placeholder(words[index][:start] + REDACTED, copy[index])
        return copy

    def _is_secret_header(self, first: object) -> bool:
        """Say whether the first of two items names a secret header, such as `Authorization`.

        As bytes, other secret names count too. As text they do not, since ("password", "email") may
        be just two names.
        """
        if self._redactor and type(first) is bytes and len(first) <= MAX_NAME:
            name = first.decode("latin-1")
            return self._is_secret_name(name) and self._kind_of(name) is not Kind.PERSONAL_IF_LONG
        if self._redactor and type(first) is str and self._is_secret_name(first):
            return self._redactor.kind_of(first) is Kind.HEADER
        return False

    def _copy_object(self, value: Any, depth: int, room: int) -> Any:
        """Copy a value that is not of JSON's types, by way of the plain data that it stands for."""
        self.conversions |= {describe(value).description}
        content = value if type(value) is Opaque else read_object(value, max(room, _RESERVE) + 1)
        if type(content) is Opaque:
            return self._placeholder_for(content)
        if type(content) is SecretValue:
            return self._hide(self._copy(content.value, depth))
        if type(content) is NamedItems:
            items = self._copy_list(content.items, depth)
            for index, name in enumerate(content.names[: len(items)]):
                items[index] = self._hide_by_name(name, items[index])
            return items
        return self._copy(content, depth - 1 if type(content) in (dict, list) else depth)

    def _placeholder_for(self, opaque: Opaque) -> Placeholder:
        """Return the placeholder for a value that can only be described, and count it."""
        self.is_plain = False
        self.is_identifiable &= opaque.identity is not None
        actual = opaque.description + (opaque.identity or "")
        self.chars += len(actual)
        return Placeholder(opaque.description, actual)

    def _mark_cut(self) -> Placeholder:
        """Note that the copy is incomplete, and return the ellipsis for what was left out."""
        self.is_cut = True
        return self._placeholder_for(Opaque(CUT))

    def _kind_of(self, name: object) -> Kind | None:
        return self._redactor.kind_of(name) if self._redactor and type(name) is str else None

    def _hide_by_name(self, name: object, copy: object) -> object:
        """Return the copy, hidden as far as `name` calls for."""
        kind = self._kind_of(name)
        if kind is Kind.PERSONAL_IF_LONG:
            return self._hide_numbers(copy, 2)
        if kind is Kind.PERSONAL and type(copy) is str and not any(map(str.isdigit, copy[:200])):
            return copy
        return self._hide(copy) if kind else copy

    def _hide_numbers(self, copy: Any, levels: int) -> object:
        """Hide a value under a name such as `phone` or `card` if it is a number, or its numbers."""
        if type(copy) in (str, int, float):
            return self._hide(copy) if is_long_number(str(copy)) else copy
        if type(copy) is list and levels:
            return [self._hide_numbers(item, levels - 1) for item in copy]
        if type(copy) is dict and levels:
            named = (key for key in copy if NUMBER_KEY().fullmatch(key))
            return copy | {key: self._hide_numbers(copy[key], 0) for key in named}
        return copy

    def _is_secret_name(self, item: object) -> bool:
        """Say whether an item is one word or option that announces a secret, such as `--token`."""
        is_word = (
            type(item) is str and len(item) <= MAX_NAME and item.replace("-", "_").isidentifier()
        )
        return is_word and bool(self._kind_of(item))

    def _hide(self, copy: object) -> object:
        """Return a mask in place of the copy, and remember the copy as a secret."""
        # That a password is missing is no secret, and is often the reason for a failure.
        if copy is None or type(copy) is bool or copy in ("", [], {}):
            return copy
        if type(copy) is Placeholder and copy.shown is REDACTED:
            return copy
        self.is_plain = False
        self._hidden.append(copy)
        return Placeholder(REDACTED, copy)


def _placeholder_text(placeholder: Placeholder) -> str:
    return placeholder.shown


def _secret_leaves(copy: object) -> Iterator[str]:
    """Yield the strings and integers inside a hidden value, but for those under public keys."""
    if type(copy) is str or type(copy) is int:
        yield str(copy)
    elif type(copy) is list:
        for item in copy:
            yield from _secret_leaves(item)
    elif type(copy) is dict:
        yield from _secret_leaves([item for key, item in copy.items() if key not in _PUBLIC_KEYS])
