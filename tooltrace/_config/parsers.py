"""Each returns a setting's value, or raises ValueError with what it expects."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# A string names an argument or key to mask; a pattern masks the text that it matches.
RedactRule = str | re.Pattern[str]
# A folder, a ClickHouse URL, or None when storing is off.
StoreLocation = Path | str | None

_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"0": False, "false": False, "no": False, "off": False}


def redact(value: object) -> tuple[RedactRule, ...]:
    rules = _items(value)
    for rule in rules:
        source = rule.pattern if isinstance(rule, re.Pattern) else rule
        if not isinstance(source, str) or not source:
            raise ValueError("names and compiled text patterns")
    return rules


def names(value: object) -> tuple[str, ...]:
    given = _items(value)
    if not all(isinstance(name, str) for name in given):
        raise ValueError("a list of names")
    return tuple(name.lower().replace("-", "_") for name in given)


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("non-empty, printable text")
    return value


def switch(value: object) -> bool:
    if str(value).lower() not in _SWITCHES:
        raise ValueError("true or false")
    return _SWITCHES[str(value).lower()]


def port(value: object) -> int:
    if not str(value).isdecimal() or not 0 < int(str(value)) < 65536:
        raise ValueError("a port from 1 to 65535")
    return int(str(value))


def store(value: object) -> StoreLocation:
    expected = ValueError("a folder, a clickhouse:// URL or 'off'")
    if not isinstance(value, str | os.PathLike) or value == "":
        raise expected
    if isinstance(value, str):
        if value.lower() == "off":
            return None
        if value.startswith(("clickhouse://", "clickhouses://")):
            return value
        if "://" in value:
            raise expected
    # Absolute, so that a later chdir does not move the store.
    return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - never raises


def endpoint(value: object) -> str:
    try:
        address = urlsplit(text(value))
        usable = address.scheme in {"http", "https", "grpc", "grpcs"} and address.port != 0
    except ValueError:
        usable = False
    if not usable or not address.hostname:
        raise ValueError("an http://, https://, grpc:// or grpcs:// URL")
    return str(value)


def object_with(method: str, expected: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if not hasattr(value, method):
            raise ValueError(expected)
        return value

    return parse


def _items(value: object) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    return tuple(value) if isinstance(value, Iterable) else (value,)
