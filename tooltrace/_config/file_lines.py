"""Writes lines for `tooltrace.toml`. Whatever text they quote stays one printable TOML string."""

import re
from collections.abc import Sequence
from datetime import date

_Value = str | bool | float | date | Sequence[str]


def table_lines(pattern: str, **keys: _Value) -> str:
    """Return the table that sets these keys, such as `error=["Bad Gateway"]`, for a glob."""
    return _format_table(f"[tools.{toml_key(pattern)}]", keys)


def mute_lines(*, reason: str, tool: str | None = None, **keys: str | date) -> str:
    """Return a mute. The other keys are `service`, `kind`, `key` and `until`."""
    selected = {} if tool is None else {"tool": literal_glob(tool)}
    return _format_table("[[mute]]", {**selected, **keys, "reason": reason})


def toml_key(key: str) -> str:
    """Return a key as TOML, in quotes if it needs them."""
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_value(value: _Value) -> str:
    """Return a value as TOML."""
    if isinstance(value, str):
        return f'"{"".join(map(_escape, value))}"'
    if isinstance(value, Sequence):
        return f"[{', '.join(map(toml_value, value))}]"
    return str(value).lower()


def _format_table(header: str, keys: dict[str, _Value]) -> str:
    return "\n".join([header, *(f"{key} = {toml_value(value)}" for key, value in keys.items())])


def literal_glob(name: str) -> str:
    """Return the glob that matches this name alone."""
    return re.sub(r"[*?[]", r"[\g<0>]", name)


def _escape(character: str) -> str:
    """Return a character as it must be written inside a TOML string."""
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    # TOML has no way to write half of a surrogate pair.
    code = 0xFFFD if 0xD800 <= ord(character) <= 0xDFFF else ord(character)
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
