"""Counts what each verdict rule in `tooltrace.toml` does to the stored calls."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tooltrace._config.file import LISTS, ConfigFile, ToolRules
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import Verdict, judge_result
from tooltrace._rules.outcomes.corrections import (
    NO_TEXT_RULES,
    correct_stored,
    has_lists,
    list_for,
    verdict_before_correction,
)
from tooltrace._store import Session

# The most calls that are tried. Identical calls count as one.
MAX_COMPARED = 50_000
VERDICT_KEYS = (NO_TEXT_RULES, *LISTS)


class Example(NamedTuple):
    """A call whose verdict a rule changes."""

    id: str
    tool: str
    # Each is an outcome, or `expected`.
    before: str
    after: str
    text: str


@dataclass
class Effect:
    """What one key of one table does to the stored calls."""

    # Calls to which it gives another verdict than the built-in rules, and the latest of them.
    differing: int = 0
    example: Example | None = None
    # Stored calls that keep their verdict, although new calls like them will get another unless
    # their framework flags them as failed.
    doubtful: int = 0
    phrases_found: set[str] = field(default_factory=set)


@dataclass
class Effects:
    """What all the rules do. `is_partial` says that only the latest calls were tried."""

    calls_by_tool: dict[str, int]
    # By a table's pattern and a key in it.
    by_rule: dict[tuple[str, str], Effect] = field(default_factory=lambda: defaultdict(Effect))
    # Calls whose text was not recorded, so that no list can be tried on them.
    without_text: int = 0
    is_partial: bool = False


def rule_effects(session: Session, file: ConfigFile) -> Effects:
    """Try the file's lists and `text_rules` on the stored calls, and count what they change."""
    sql = """
        SELECT tool, count(*) FROM calls WHERE outcome <> 'unknown_tool'
        GROUP BY tool ORDER BY count(*) DESC, tool"""
    effects = Effects(dict(session.query(sql)))
    rules = {tool: file.rules_for(tool) for tool in effects.calls_by_tool}
    ruled = [tool for tool, its in rules.items() if has_lists(its) or not its.text_rules]
    if not ruled:
        return effects
    alike = """tool, outcome, outcome_rule, expected, error_message, output_preview,
        uncorrected_verdict, uncorrected_message"""
    sql = f"""
        SELECT {alike}, count(*), max(id) FROM calls WHERE tool IN $ruled
        GROUP BY {alike} ORDER BY max(started_at) DESC LIMIT {MAX_COMPARED}"""
    groups = [_IdenticalCalls(*row) for row in session.query(sql, {"ruled": ruled})]
    effects.is_partial = len(groups) == MAX_COMPARED
    tables = {tool: file.winning_tables(tool) for tool in ruled}
    for calls in groups:
        _add_effect(calls, rules[calls.tool], tables[calls.tool], effects)
    return effects


class _IdenticalCalls(NamedTuple):
    """A tool's calls that have the same verdict and the same stored text."""

    tool: str
    outcome: str
    rule: str | None
    expected: bool | None
    message: str | None
    preview: str | None
    note: str | None
    uncorrected_message: str | None
    calls: int
    id: str


def _add_effect(
    alike: _IdenticalCalls, rules: ToolRules, tables: dict[str, str], effects: Effects
) -> None:
    """Add to `effects` what the rules make of these calls. `tables` gives each key's table."""
    stated = Verdict(
        Outcome(alike.outcome), alike.rule, None, alike.message, expected=alike.expected
    )
    before, preview = (
        verdict_before_correction(stated, alike.note, alike.uncorrected_message),
        alike.preview or "",
    )
    after, key, phrase = correct_stored(before, alike.note, preview, rules)
    if key is not None:
        effect = effects.by_rule[tables[key], key]
        effect.phrases_found.update([phrase] if phrase else [])
        was, now = (list_for(verdict.outcome, verdict.expected) for verdict in (before, after))
        if was != now:
            effect.differing += alike.calls
            text = before.message or preview
            effect.example = effect.example or Example(alike.id, alike.tool, was, now, text)
    elif before.message is None and alike.preview is None and has_lists(rules):
        effects.without_text += alike.calls
    elif (
        not rules.text_rules
        and before.rule
        and _comes_from_text_rule(preview, before.outcome, before.rule)
    ):
        effects.by_rule[tables[NO_TEXT_RULES], NO_TEXT_RULES].doubtful += alike.calls


def _comes_from_text_rule(preview: str, outcome: Outcome, rule: str) -> bool:
    """Say whether the built-in text rules give this verdict for the stored result."""
    verdict = judge_result(preview)
    return verdict.is_guess and (verdict.outcome, verdict.rule) == (outcome, rule)
