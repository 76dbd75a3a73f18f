"""What each verdict rule in `tooltrace.toml` has done to the stored calls, or would do."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tooltrace._config.file import LISTS, ConfigFile, ToolRules, matches
from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes import judge_result
from tooltrace._rules.outcomes.corrections import (
    CONFIG_RULE,
    corrected,
    first_listed,
    has_lists,
    stored_verdict,
)
from tooltrace._store import Session

# Calls that are alike count as one towards this.
MAX_COMPARED = 50_000
VERDICT_KEYS = ("text_rules", *LISTS)


class Example(NamedTuple):
    id: str
    tool: str
    before: Outcome
    after: Outcome
    text: str


@dataclass
class Effect:
    # Calls whose record says that this list decided them.
    decided: int = 0
    # Calls whose stored outcome is not what the rule gives, and the latest of them.
    differing: int = 0
    example: Example | None = None
    # Further calls that it would change, unless their framework flagged them: no record says.
    doubtful: int = 0
    phrases_found: set[str] = field(default_factory=set)


@dataclass
class Effects:
    calls_by_tool: dict[str, int]
    # By a table's pattern and a key in it.
    of: dict[tuple[str, str], Effect] = field(default_factory=lambda: defaultdict(Effect))
    # Calls whose text was not recorded, so that no list can be tried on them.
    without_text: int = 0
    is_partial: bool = False


def rule_effects(session: Session, file: ConfigFile) -> Effects:
    sql = """
        SELECT tool, count(*) FROM calls WHERE outcome <> 'unknown_tool'
        GROUP BY tool ORDER BY count(*) DESC, tool"""
    effects = Effects(dict(session.query(sql)))
    rules = {tool: file.rules_for(tool) for tool in effects.calls_by_tool}
    ruled = [tool for tool, its in rules.items() if has_lists(its) or not its.text_rules]
    if not ruled:
        return effects
    alike = "tool, outcome, outcome_rule, error_message, output_preview"
    sql = f"""
        SELECT {alike}, count(*), max(id) FROM calls WHERE tool IN $ruled
        GROUP BY {alike} ORDER BY max(started_at) DESC LIMIT {MAX_COMPARED}"""
    groups = [_Alike(*row) for row in session.query(sql, {"ruled": ruled})]
    effects.is_partial = len(groups) == MAX_COMPARED
    tables = {tool: tables_in_force(file, tool) for tool in ruled}
    for calls in groups:
        _count(calls, rules[calls.tool], tables[calls.tool], effects)
    return effects


def tables_in_force(file: ConfigFile, tool: str) -> dict[str, str]:
    """Return, for each key that the tool has, the pattern of the table that it comes from."""
    return {key: name for name, keys in file.tools.items() if matches(name, tool) for key in keys}


class _Alike(NamedTuple):
    tool: str
    outcome: str
    rule: str | None
    message: str | None
    preview: str | None
    calls: int
    id: str


def _count(alike: _Alike, rules: ToolRules, tables: dict[str, str], effects: Effects) -> None:
    outcome, preview = Outcome(alike.outcome), alike.preview or ""
    before = stored_verdict(outcome, alike.rule, alike.message)
    if before.rule == CONFIG_RULE:
        # The file may have changed since.
        before = before._replace(rule=None, is_guess=False)
        if outcome in tables:
            effects.of[tables[outcome], outcome].decided += alike.calls
    elif alike.message is None and alike.preview is None and has_lists(rules):
        effects.without_text += alike.calls
    if found := first_listed(rules, alike.message or "", preview):
        effects.of[tables[found[0]], found[0]].phrases_found.add(found[1])
    elif rules.text_rules:
        return
    after = corrected(before, rules, (preview, ""))
    if after.outcome is not outcome:
        key = found[0] if found else "text_rules"
        effect = effects.of[tables[key], key]
        effect.differing += alike.calls
        text = alike.message or preview
        effect.example = effect.example or Example(
            alike.id, alike.tool, outcome, after.outcome, text
        )
    elif not found and before.rule and _is_read_from(preview, outcome, before.rule):
        effects.of[tables["text_rules"], "text_rules"].doubtful += alike.calls


def _is_read_from(preview: str, outcome: Outcome, rule: str) -> bool:
    verdict = judge_result(preview)
    return verdict.is_guess and (verdict.outcome, verdict.rule) == (outcome, rule)
