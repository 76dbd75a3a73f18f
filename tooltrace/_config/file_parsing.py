"""Parses a `tooltrace.toml`. A mistake names its key, but no value, which may be a secret."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from unicodedata import normalize

from tooltrace._config import parsers
from tooltrace._config.file import LISTS, ConfigFile, Mute
from tooltrace._config.file_lines import toml_key
from tooltrace._config.times import AmbiguousError, parse_date, parse_duration
from tooltrace._model.finding_kinds import KINDS
from tooltrace._model.record import RISKS

_Parser = Callable[[Any], object]
_SELECTORS = ("tool", "service", "kind", "key")
# A file may have come with a cloned repository, so it never says where data goes.
_VARIABLES_ONLY = (
    *("store", "otlp_endpoint", "metrics_port", "metrics_host", "hostname"),
    *("notify", "hash_key", "serve_token"),
)


def _parse_phrases(value: object) -> tuple[str, ...]:
    """Parse a phrase or a list of them, for a key such as `error` or `expected`."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list) or not all(isinstance(t, str) and t.strip() for t in given):
        raise ValueError('a list of texts, none of them empty, such as ["no such column"]')
    return tuple(given)


def _parse_names(value: object) -> tuple[object, ...]:
    """Parse the names that are given to `redact` or `skip_integrations`."""
    if not isinstance(value, str | list) or not all(isinstance(n, str) and n for n in value):
        raise ValueError("a list of names in quotes")
    return parsers.redact(value)


def _number_parser(most: float, expected: str) -> _Parser:
    """Return a parser of numbers from 0 to `most`. `expected` describes that range in errors."""

    def parse(value: object) -> float:
        with suppress(ValueError):
            if 0 <= (number := float(str(value))) <= most:
                return number
        raise ValueError(f"a number {expected}")

    return parse


def _parse_seconds(value: object) -> float:
    """Parse a duration above zero, such as "500ms", into seconds."""
    try:
        if seconds := parse_duration(str(value)).total_seconds():
            return seconds
    except AmbiguousError:
        raise
    except ValueError:
        pass
    raise ValueError('a duration with its unit, such as "2s" or "500ms"')


def _parse_day(value: object) -> date:
    try:
        return parse_date(str(value))
    except AmbiguousError:
        raise
    except ValueError:
        raise ValueError("a date, such as 2027-01-31") from None


def _choice_parser(choices: tuple[str, ...]) -> _Parser:
    """Return a parser that accepts one of `choices`, and suggests the nearest in its error."""

    def parse(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"one of {', '.join(choices)}{_suggestion(choice, choices)}")
        return choice

    return parse


def _parse_sentence(value: object) -> str:
    """Parse free text, and put it on one line."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("non-empty text")
    return " ".join(normalize("NFC", value).split())


def _parse_label(value: object) -> str:
    return parsers.text(value).strip()


SETTING_KEYS: dict[str, _Parser] = {
    "service": _parse_label,
    "release": _parse_label,
    "environment": _parse_label,
    "capture_content": parsers.switch,
    "redact": _parse_names,
    "skip_integrations": lambda value: parsers.names(_parse_names(value)),
}
TOOL_KEYS: dict[str, _Parser] = {
    "record": parsers.switch,
    "text_rules": parsers.switch,
    **dict.fromkeys(LISTS, _parse_phrases),
    "category": _parse_label,
    "risk": _choice_parser(RISKS),
    "cost": _number_parser(1e15, "of zero or more"),
    "objective": _number_parser(1, "from 0 to 1, such as 0.9"),
    "p95_objective": _parse_seconds,
    "redact": _parse_names,
    "capture_content": parsers.switch,
}
MUTE_KEYS: dict[str, _Parser] = {
    "tool": _parse_label,
    "service": _parse_label,
    "kind": _choice_parser(KINDS),
    "key": _parse_label,
    "until": _parse_day,
    "reason": _parse_sentence,
}
_KEYS_BY_PLACE = {
    "above the first table": SETTING_KEYS,
    "under [tools.NAME]": TOOL_KEYS,
    "under [[mute]]": MUTE_KEYS,
}
# Each pattern is searched for in the parser's message and the faulty line, joined by a line break.
_SYNTAX_HINTS = (
    (r"^Cannot declare", ". Put a tool's keys in one table"),
    (r"^Cannot overwrite", ". Give each key once"),
    (r"^Unescaped|^Invalid hex", ". Put text that has a backslash in single quotes"),
    (r"\n\s*\[tools\.[^\"']", '. Put a glob or an unusual name in quotes: [tools."read_*"]'),
    (r"\n[^\"']*[“”‘’]", ". Use straight quotes"),
    (r"\n[^\"']*[\u00a0\u3000]", ". It has a special space: type a plain one"),
    (r"\n.*=\s*(?:True|False)\b", ". Write true and false in lower case"),
    (r"\n\s*\w+\s*=\s*\[?\s*[\w.]*[^\W\d]", ". Put text in quotes"),
)


def parse(path: Path, content: bytes) -> ConfigFile:
    """Parse a file's bytes. Mistakes are listed in the result, and never raised."""
    try:
        document = tomllib.loads(text := content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError:
        return ConfigFile(path, mistakes=(f"{path} is not UTF-8 or UTF-16: save it as UTF-8",))
    except (ValueError, RecursionError) as error:
        return ConfigFile(path, mistakes=(f"{path}: {_explain_syntax_error(str(error), text)}",))
    parser = _TableParser()
    tools, mutes = document.pop("tools", {}), document.pop("mute", [])
    settings = parser.parse_table(document, SETTING_KEYS, "{}", also=("tools", "mute"))
    file = ConfigFile(path, settings, parser.parse_tools(tools), parser.parse_mutes(mutes))
    return file._replace(mistakes=tuple(f"{path}: {mistake}" for mistake in parser.mistakes))


class _TableParser:
    """Parses the file's tables. It keeps what is valid, and lists the rest in `mistakes`."""

    def __init__(self) -> None:
        self.mistakes: list[str] = []

    def parse_table(
        self,
        given: dict[str, Any],
        keys: Mapping[str, _Parser],
        place: str,
        also: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Return the valid keys of one table, parsed.

        `place` is a template that names a key in a message. `also` lists further keys to suggest.
        """
        parsed = {}
        for key, value in given.items():
            shown = place.replace("{}", toml_key(key[:80]), 1)
            if key not in keys:
                self.mistakes.append(f"{shown} {_explain_unknown_key(key, value, [*keys, *also])}")
                continue
            try:
                parsed[key] = keys[key](value)
            except AmbiguousError as ambiguity:
                self.mistakes.append(f"{shown} {ambiguity}")
            except ValueError as expected:
                quotes = ", in quotes" if keys[key] in (_parse_label, _parse_sentence) else ""
                self.mistakes.append(f"{shown} must be {expected}{quotes}")
        return parsed

    def parse_tools(self, given: object) -> dict[str, dict[str, Any]]:
        """Return the valid keys of each `[tools.NAME]` table, by its name or glob."""
        if not isinstance(given, dict):
            self.mistakes.append("tools must be a table for each tool, written [tools.NAME]")
            return {}
        tools = {}
        for pattern, table in given.items():
            name = f"tools.{toml_key(pattern[:200])}"
            if not isinstance(table, dict):
                self.mistakes.append(f'{name} must be under a tool: [tools.NAME], or [tools."*"]')
            elif inner := [key for key in table.keys() - TOOL_KEYS if type(table[key]) is dict]:
                whole = toml_key(f"{pattern}.{min(inner)}"[:200])
                self.mistakes.append(f"a tool's name with a dot needs quotes: [tools.{whole}]")
            else:
                tools[pattern] = self.parse_table(table, TOOL_KEYS, f"{{}} in [{name}]")
        return tools

    def parse_mutes(self, given: object) -> tuple[Mute, ...]:
        """Return the `[[mute]]` tables. One with any mistake is left out whole."""
        if not isinstance(given, list) or not all(isinstance(table, dict) for table in given):
            self.mistakes.append("mute must be written with two pairs of brackets: [[mute]]")
            return ()
        mutes = []
        for number, table in enumerate(given, 1):
            name = f"[[mute]] number {number}"
            keys = self.parse_table(table, MUTE_KEYS, f"{{}} in {name}")
            if len(keys) < len(table):
                continue  # Without its mistaken key, it would mute more than was meant.
            if keys.keys().isdisjoint(_SELECTORS):
                self.mistakes.append(f"{name} needs at least one of {', '.join(_SELECTORS)}")
            elif "reason" not in keys:
                self.mistakes.append(f'{name} needs a reason, such as reason = "Expected"')
            else:
                mutes.append(Mute(**keys))
        return tuple(mutes)


def _explain_syntax_error(error: str, text: str) -> str:
    """Add the key and the likely cause to the parser's message, which has only a position."""
    lines, number = text.rstrip().split("\n"), re.search(r"at line (\d+)", error)
    line = lines[min(int(number[1]), len(lines)) - 1] if number else lines[-1]
    first_word = re.match(r"\s*(\w*)", line, re.ASCII)
    key = first_word[1] if first_word else ""
    is_known = any(key in keys for keys in _KEYS_BY_PLACE.values())
    hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, f"{error}\n{line}"))
    return f"{f'{key} is ' * is_known}not valid TOML: {error:.200}{next(hints, '')}"


def _explain_unknown_key(key: str, value: object, valid: list[str]) -> str:
    """Say where a key that this table does not take belongs, or suggest a similar one."""
    if key in _VARIABLES_ONLY:
        return f"cannot be set in this file: set TOOLTRACE_{key.upper()}"
    for place, keys in _KEYS_BY_PLACE.items():
        if key in keys and not isinstance(value, dict):
            return f"belongs {place}"
    return f"is not a key{_suggestion(key, valid) or '. There are ' + ', '.join(valid)}"


def _suggestion(given: str, valid: Iterable[str]) -> str:
    """Return a "Did you mean" sentence with the closest valid word, or "" if none is close."""
    nearest = get_close_matches(given[:80].lower(), list(valid), n=1)
    return f". Did you mean {nearest[0]}?" if nearest else ""
