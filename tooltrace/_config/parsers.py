"""Parses settings. Each parser returns a value, or raises ValueError with what it expects."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# A string names an argument or key to mask; a pattern masks the text that it matches.
RedactRule = str | re.Pattern[str]


@dataclass(frozen=True)
class Server:
    """The address of a `tooltrace serve`. It holds no credentials, and ends in no slash."""

    url: str

    def __str__(self) -> str:
        return self.url


# A folder, a server, a ClickHouse URL, or None when storing is off.
StoreLocation = Path | Server | str | None

_SWITCHES = {"1": True, "true": True, "yes": True, "on": True}
_SWITCHES |= {"0": False, "false": False, "no": False, "off": False}
_NO_STORE = {"none", "null", "nil", "disable", "disabled", "n", "f"}
_NO_STORE |= {word for word, is_on in _SWITCHES.items() if not is_on}
_SEPARATOR = re.compile("[,;，；、]")
_NAME = re.compile(r"[$@]?\w[\w .-]*")
# A URL whose scheme is mistyped, or has lost a slash, as it does when `Path` is given a URL.
_BROKEN_URL = re.compile(r"(https?|clickhouses?|grpcs?)(:|//)|.*://", re.IGNORECASE)
_BARE_ADDRESS = re.compile(
    r"""(
        ([^/\\]*@)? ([\w.-]{2,} | \[[\da-f:.]+\]) :\d{2,5}
        | localhost | \d{1,3} (\.\d{1,3}){3} | \w[\w.-]* \.(internal|local|svc|com|net|org|io)
    ) (/|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_PLAIN_NAMES = "plain names with no quotes, glob or regex (`id` also covers `patient_id`)"


def redact(value: object) -> tuple[RedactRule, ...]:
    """Return the names and patterns to mask. A name that could never match anything is refused."""
    # In one text, blank space separates names. In a list, "Patient ID" is one name.
    items = value.split() if isinstance(value, str) else _as_items(value)
    rules: list[RedactRule] = []
    for item in items:
        if isinstance(item, re.Pattern) and isinstance(item.pattern, str) and item.pattern:
            rules.append(item)
        elif not isinstance(item, str) or not item.strip():
            raise ValueError("names and compiled text patterns")
        elif all(map(_NAME.fullmatch, found := _split_names(item))):
            rules += found
        else:
            raise ValueError(_PLAIN_NAMES)
    return tuple(rules)


def names(value: object) -> tuple[str, ...]:
    """Parse a list of integrations' names, and normalize their case and dashes."""
    given = _as_items(value)
    if not all(isinstance(name, str) for name in given):
        raise ValueError("a list of names")
    return tuple(name.lower().replace("-", "_") for name in given)


def text(value: object) -> str:
    """Parse non-empty, printable text."""
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("non-empty, printable text")
    return value


def switch(value: object) -> bool:
    """Parse true or false, also written as 1 or 0, yes or no, on or off."""
    if str(value).lower() not in _SWITCHES:
        raise ValueError("true or false")
    return _SWITCHES[str(value).lower()]


def port(value: object) -> int:
    if not str(value).isdecimal() or not 0 < int(str(value)) < 65536:
        raise ValueError("a port from 1 to 65535")
    return int(str(value))


def default_store() -> Path:
    import platformdirs

    return platformdirs.user_data_path("agent-tooltrace", appauthor=False)


def store(value: object) -> StoreLocation:
    """Parse a store: a folder, a server's or ClickHouse's URL, or None for a word such as "off".

    Text that looks like a mistyped address is refused, so that it never becomes a folder.
    """
    expected = ValueError("a folder, an http://, https:// or clickhouse:// URL, or 'off'")
    if not isinstance(value, str | os.PathLike) or value == "":
        raise expected
    if isinstance(value, str):
        # Some files of variables pass a value's quotes and comment on to the program.
        word = value.partition(" #")[0].strip("\"' ").lower()
        if word in _NO_STORE:
            return None
        if word in _SWITCHES:
            return default_store()
        if value.startswith(("clickhouse://", "clickhouses://")):
            return value
        if word.startswith(("http://", "https://")):
            return _parse_server(value.partition(" #")[0].strip("\"' "))
        if _BARE_ADDRESS.match(word):
            raise ValueError("a URL that starts with http:// or https://, or ./ and a folder")
    if _BROKEN_URL.match(os.fspath(value)):
        raise expected
    # Absolute, so that a later chdir does not move the store.
    return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - never raises


def endpoint(value: object) -> str:
    """Check that `value` is the URL of an OTLP endpoint, and return it."""
    try:
        address = urlsplit(text(value))
        usable = address.scheme in {"http", "https", "grpc", "grpcs"} and address.port != 0
    except ValueError:
        usable = False
    if not usable or not address.hostname:
        raise ValueError("an http://, https://, grpc:// or grpcs:// URL")
    return str(value)


def object_with(method: str, expected: str) -> Callable[[object], object]:
    """Return a parser that accepts any object that has `method`."""

    def parse(value: object) -> object:
        if not hasattr(value, method):
            raise ValueError(expected)
        return value

    return parse


def _parse_server(url: str) -> Server:
    """Parse the URL of a `tooltrace serve`, and refuse one that may hold credentials."""
    try:
        parts = urlsplit(endpoint(url))
    except ValueError:
        raise ValueError("a URL with a host and a valid port") from None
    if "@" in url or parts.query or parts.fragment or not url.isascii() or " " in url:
        raise ValueError(
            "a plain ASCII URL with no password or query: a token has its own variable"
        )
    return Server(parts._replace(path=parts.path.rstrip("/")).geturl())


def _split_names(item: str) -> list[str]:
    """Split an item that is really several names. Only plain words with spaces make one name."""
    parts = [part.strip() for part in _SEPARATOR.split(item) if part.strip()]
    return [name for part in parts for name in (part.split() if "_" in part else [part])]


def _as_items(value: object) -> tuple[Any, ...]:
    """Return the items of a list, of separated text, or a single value as one item."""
    if isinstance(value, str):
        value = _SEPARATOR.sub(" ", value).split()
    return tuple(value) if isinstance(value, Iterable) else (value,)
