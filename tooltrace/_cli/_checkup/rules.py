"""Reports what the tables and mutes in `tooltrace.toml` do to the stored calls."""

from collections.abc import Iterator
from datetime import UTC, datetime
from difflib import get_close_matches

from tooltrace._analysis.rule_effects import (
    MAX_COMPARED,
    VERDICT_KEYS,
    Effect,
    Effects,
)
from tooltrace._analysis.wording import plural
from tooltrace._cli._checkup.line import Line, join_names
from tooltrace._config import Mute, ResolvedSettings
from tooltrace._config.file import matches
from tooltrace._config.file_lines import toml_key, toml_value
from tooltrace._model.record import UNKNOWN_TOOL
from tooltrace._rules.masking import Redactor

_EXAMPLE_CHARS = 100


def rule_lines(settings: ResolvedSettings, effects: Effects) -> Iterator[Line]:
    """Yield what each `[tools]` table and each mute does, and then the limits of that check."""
    for pattern in settings.file.tools:
        yield from _table_lines(pattern, settings, effects)
    for number, mute in enumerate(settings.file.mutes, 1):
        yield _mute_line(f"[[mute]] number {number}", mute, effects)
    if any(effect.differing for effect in effects.by_rule.values()):
        yield Line(
            "Reports follow the file now. A program's metrics and spans do from its next start."
        )
    if effects.without_text:
        yield Line(
            f"No list could be tried on {plural(effects.without_text, 'call')} without text."
        )
    if effects.is_partial:
        yield Line(f"Only the latest {MAX_COMPARED:,} different results were compared.")


def _table_lines(pattern: str, settings: ResolvedSettings, effects: Effects) -> Iterator[Line]:
    """Yield which stored tools one `[tools.PATTERN]` table matches, and what its keys do."""
    header, keys = f"[tools.{toml_key(pattern)}]", settings.file.tools[pattern]
    tools = [tool for tool in effects.calls_by_tool if matches(pattern, tool)]
    if not tools and keys.get("record") is False:
        yield Line(
            f"{header} is not recorded, and matches no stored tool.{_suggestion(pattern, effects)}"
        )
    elif not tools:
        yield _unmatched_line(header, pattern, effects)
    else:
        calls = plural(sum(effects.calls_by_tool[tool] for tool in tools), "stored call")
        yield Line(f"{header} matches {join_names(tools)}: {calls}")
    for key, value in keys.items() if tools else ():
        winners = {settings.file.winning_tables(tool)[key] for tool in tools}
        if pattern not in winners and key not in ("redact", "capture_content"):
            later = join_names(f"[tools.{toml_key(winner)}]" for winner in sorted(winners))
            yield Line(f"{key} has no effect, since {later} sets it later.", "warning", 1)
        elif key == "record" and not value:
            yield Line("record = false leaves out their new calls.", depth=1)
        elif key in VERDICT_KEYS and value not in (True, ()):
            phrases = value if isinstance(value, tuple) else ()
            effect = effects.by_rule.get((pattern, key), Effect())
            yield from _effect_lines(key, phrases, effect, settings)


def _effect_lines(
    key: str, phrases: tuple[str, ...], effect: Effect, settings: ResolvedSettings
) -> Iterator[Line]:
    """Yield how many verdicts one key changes, an example, and the phrases that decide none."""
    differing = plural(effect.differing, "stored call") if effect.differing else "no stored call"
    rule = f"The list {key}" if phrases else f"{key} = false"
    yield Line(f"{rule} changes the verdict of {differing}.", depth=1)
    if effect.doubtful:
        calls = plural(effect.doubtful, "other call")
        yield Line(f"{calls} would be ok, unless a framework flagged the result.", depth=2)
    if example := effect.example:
        rules = settings.file.rules_for(example.tool)
        example_line = f"For example {example.id}, from {example.before} to {example.after}"
        if example.text and settings.capture_content and rules.capture_content:
            # It may have been stored before these names were to be masked.
            text = Redactor(settings.redact + rules.redact).text(example.text, _EXAMPLE_CHARS)
            example_line += f": {' '.join(text.split())}"
        yield Line(example_line, depth=2)
    unfound = [phrase for phrase in phrases if phrase not in effect.phrases_found]
    if unfound:
        shown = join_names(
            toml_value(Redactor().text(phrase, _EXAMPLE_CHARS)) for phrase in unfound
        )
        yield Line(f"No stored call is decided by {shown}.", depth=2)


def _mute_line(header: str, mute: Mute, effects: Effects) -> Line:
    """Return whether a mute holds, has ended, or matches no stored tool."""
    if mute.has_expired(datetime.now(UTC).astimezone().date()):
        return Line(f"{header} ended on {mute.until}.", "warning")
    is_invented = mute.tool == UNKNOWN_TOOL or mute.kind == "unknown_tool"
    if (
        mute.tool
        and not is_invented
        and not any(matches(mute.tool, tool) for tool in effects.calls_by_tool)
    ):
        return _unmatched_line(f"{header}, for {toml_value(mute.tool)},", mute.tool, effects)
    until = f" until {mute.until}" if mute.until else ""
    return Line(f"{header} holds{until}: {Redactor().text(mute.reason, 200)}")


def _unmatched_line(header: str, pattern: str, effects: Effects) -> Line:
    return Line(f"{header} matches no stored tool.{_suggestion(pattern, effects)}", "warning")


def _suggestion(pattern: str, effects: Effects) -> str:
    """Return " Did you mean X?" for the stored tool nearest to `pattern`, or "" if none is near."""
    by_lower_case = {tool.lower(): tool for tool in effects.calls_by_tool}
    # A framework may put a server's name in front.
    nearest = [name for name in by_lower_case if name.endswith(pattern.lower())]
    nearest = nearest or get_close_matches(pattern.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
