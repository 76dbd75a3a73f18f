"""Holds the content of a `tooltrace.toml`: settings, rules for tools, and mutes."""

from collections.abc import Mapping
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tooltrace._config.file_lines import literal_glob
from tooltrace._config.parsers import RedactRule
from tooltrace._model.record import Outcome, Risk

# Each list's name and the outcome that it gives, in the order in which they are tried.
LISTS = {
    "ok": Outcome.OK,
    "denied": Outcome.DENIED,
    "invalid_args": Outcome.INVALID_ARGS,
    "timeout": Outcome.TIMEOUT,
    "expected": Outcome.ERROR,
    "error": Outcome.ERROR,
}


class ToolRules(NamedTuple):
    """The keys of a `[tools.NAME]` table."""

    record: bool = True
    text_rules: bool = True
    ok: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    invalid_args: tuple[str, ...] = ()
    timeout: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    error: tuple[str, ...] = ()
    category: str | None = None
    risk: Risk | None = None
    cost: float | None = None
    objective: float | None = None
    # In seconds.
    p95_objective: float | None = None
    redact: tuple[RedactRule, ...] = ()
    capture_content: bool = True


NO_RULES = ToolRules()


class Mute(NamedTuple):
    """The keys of a `[[mute]]` table. A selector that is None matches every finding."""

    reason: str
    tool: str | None = None
    service: str | None = None
    kind: str | None = None
    key: str | None = None
    # The last day on which it holds.
    until: date | None = None

    def has_expired(self, on: date) -> bool:
        return self.until is not None and on > self.until


class ConfigFile(NamedTuple):
    """The valid parts of a parsed `tooltrace.toml`, and a message for each of its mistakes."""

    path: Path | None = None
    settings: Mapping[str, Any] = {}
    # Each name or glob with the keys that it sets, in the file's order.
    tools: Mapping[str, Mapping[str, Any]] = {}
    mutes: tuple[Mute, ...] = ()
    # One line for each mistake. The keys that they concern are left out of the fields above.
    mistakes: tuple[str, ...] = ()

    def rules_for(self, *names: str) -> ToolRules:
        """Return the rules of the tool with these names: `NO_RULES` itself if no table matches.

        For each key the last match wins, and for privacy the strictest.
        """
        rules = NO_RULES
        for pattern, keys in self.tools.items():
            if any(matches(pattern, name) for name in names):
                rules = rules._replace(**keys)._replace(
                    redact=tuple(dict.fromkeys(rules.redact + keys.get("redact", ()))),
                    capture_content=rules.capture_content and keys.get("capture_content", True),
                )
        return rules

    def winning_tables(self, tool: str) -> dict[str, str]:
        """Map each key that applies to the tool to the pattern of the last table that sets it."""
        return {
            key: name for name, keys in self.tools.items() if matches(name, tool) for key in keys
        }

    def table_to_set(self, tool: str, key: str) -> str:
        """Return the pattern of a table in which setting `key` would affect this tool alone.

        If the file lacks that table, it belongs at the end. Where a later glob overrules the tool's
        own table, the name is spelled anew, as `sho[p]`, since TOML allows a table only once.
        """
        order, winner = list(self.tools), self.winning_tables(tool).get(key)
        spellings = [literal_glob(tool)] + [
            f"{literal_glob(tool[:at])}[{tool[at]}]{literal_glob(tool[at + 1 :])}"
            for at in reversed(range(len(tool)))
            if tool[at] != "!"
        ]
        for name in spellings:
            if name not in order or winner is None or order.index(name) >= order.index(winner):
                return name
        return winner or spellings[0]

    def with_privacy_of(self, other: "ConfigFile") -> "ConfigFile":
        """Return this file plus the privacy keys, `record = false` and mistakes of `other`."""
        tools = dict(self.tools)
        for pattern, keys in other.tools.items():
            tools[pattern] = _merge_privacy(tools.get(pattern, {}), keys)
        settings = _merge_privacy(self.settings, other.settings)
        return self._replace(
            settings=settings, tools=tools, mistakes=self.mistakes + other.mistakes
        )

    def mute_reason(self, *, tool: str, service: str, kind: str, key: str, on: date) -> str | None:
        """Return why such a finding is muted on that day, or None if it is not."""
        for mute in reversed(self.mutes):
            if (
                (mute.tool is None or matches(mute.tool, tool))
                and mute.service in (None, service)
                and mute.kind in (None, kind)
                and mute.key in (None, key)
                and not mute.has_expired(on)
            ):
                return mute.reason
        return None


NO_FILE = ConfigFile()


def _merge_privacy(keys: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table's `keys` with whatever `other` masks or turns off added."""
    merged = {**keys, **{k: False for k in ("capture_content", "record") if other.get(k) is False}}
    if "redact" in other:
        merged["redact"] = keys.get("redact", ()) + other["redact"]
    return merged


def matches(pattern: str, name: str) -> bool:
    """Say whether a tool's name equals a table's pattern, or fits it as a glob."""
    return pattern == name or fnmatchcase(name, pattern)
