"""Why a call has its outcome, and the lines for `tooltrace.toml` that would give it another."""

from collections.abc import Sequence
from typing import NamedTuple

from tooltrace._analysis.phrases import Sample, telling_phrase
from tooltrace._config import ConfigFile
from tooltrace._config.file import LISTS
from tooltrace._config.file_lines import table_lines
from tooltrace._model.record import PROCESS_DIED, CallRecord, Outcome
from tooltrace._rules.outcomes.corrections import (
    CODE_RULES,
    CONFIG_RULE,
    FINAL_RULES,
    NO_TEXT_RULES,
    correct_stored,
    list_for,
    uncorrected,
    verdict_of,
)
from tooltrace._store import Session
from tooltrace._store.corrections import holds_any, is_correctable, is_guess

_COMPARED_CALLS = 1000
_TEXT = "coalesce(error_message, output_preview, uncorrected_message)"
_GROUNDS = {
    CONFIG_RULE: "a list in tooltrace.toml matched",
    "error_if": "the tool's own error_if judged the result",
    "fail": "the tool called current_call().fail()",
    "rejected": "the program said that the tool did not run",
    "exception": "the tool raised an exception",
    "timeout_exception": "the tool raised an exception that means a timeout",
    "returned_exception": "the tool returned an exception",
    "error_flag": "its framework marked the result as an error",
    "span_status": "the span that it came in was marked as failed",
    "bad_arguments": "the arguments failed validation",
    PROCESS_DIED: "its process ended before it did",
    UNANSWERED: "no later request gave the model its result",
}


class Suggestion(NamedTuple):
    """Lines for the file, and what they would do."""

    # The key that they set.
    key: str
    lines: str
    # How many stored calls would get another verdict.
    changed_calls: int
    # The file has this table already, and TOML allows no second one. Otherwise the lines go last.
    has_table: bool


class Explanation(NamedTuple):
    # What the rule goes by, where its name may not say.
    ground: str | None
    is_by_code: bool = False
    # The phrase in the file that decided.
    phrase: str | None = None
    # The outcome that the file overruled.
    uncorrected: Outcome | None = None
    # The likeliest first.
    suggestions: Sequence[Suggestion] = ()
    # For a tool that returns documents, which may say anything.
    without_text_rules: Suggestion | None = None
    # The call has text, but no words that the tool's other calls lack.
    has_no_telling_words: bool = False


def explain_verdict(session: Session, call: CallRecord, file: ConfigFile) -> Explanation:
    rules, note = file.rules_for(call.tool), call.uncorrected_verdict
    before = uncorrected(verdict_of(call), note, call.uncorrected_message)
    ground = _GROUNDS.get(call.outcome_rule or "")
    if ground is None and before.is_guess and note is None:
        ground = "the result reads as a failure"
    if before.rule in FINAL_RULES or call.outcome is Outcome.UNKNOWN_TOOL:
        return Explanation(ground, before.rule in CODE_RULES)

    correction = correct_stored(before, note, call.output_preview or "", rules)
    text = call.error_message or call.output_preview or call.uncorrected_message
    phrase = text and telling_phrase(Sample(text, call.arguments), _other_calls(session, call))
    suggestions = _suggestions(session, call, file, phrase, correction.key) if phrase else []
    without_text_rules = None
    if before.is_guess and correction.key is None:
        sql = f"""SELECT count(*) FROM calls
            WHERE tool = $tool AND uncorrected_verdict IS NULL AND {is_guess(session.dialect)}"""
        [(guesses,)] = session.query(sql, {"tool": call.tool})
        without_text_rules = _suggestion(file, call.tool, NO_TEXT_RULES, False, guesses)
    return Explanation(
        ground,
        phrase=correction.phrase,
        uncorrected=before.outcome if before.outcome is not call.outcome else None,
        suggestions=suggestions,
        without_text_rules=without_text_rules,
        has_no_telling_words=bool(text and not phrase),
    )


def _other_calls(session: Session, call: CallRecord) -> list[Sample]:
    """Return the tool's latest calls, and its latest with this outcome, which may be a rare one."""
    params = {"tool": call.tool, "id": call.id, "outcome": call.outcome}
    rows = {
        row[0]: row[1:]
        for condition in ("true", "outcome = $outcome")
        for row in session.query(
            f"""SELECT id, outcome, expected, arguments, {_TEXT} FROM calls
            WHERE tool = $tool AND id != $id AND {condition} AND {_TEXT} IS NOT NULL
            ORDER BY started_at DESC LIMIT {_COMPARED_CALLS}""",
            params,
        )
    }
    own = list_for(call.outcome, call.expected)
    return [
        Sample(text, arguments, list_for(outcome, expected) == own)
        for outcome, expected, arguments, text in rows.values()
    ]


def _suggestions(
    session: Session, call: CallRecord, file: ConfigFile, phrase: str, deciding: str | None
) -> list[Suggestion]:
    """Return, for each other list that the call can reach, the lines that add the phrase to it."""
    dialect, names = session.dialect, list(LISTS)
    sql = f"""SELECT outcome, expected, coalesce(outcome_rule, '') = '{CONFIG_RULE}', count(*)
        FROM calls WHERE tool = $tool AND {is_correctable(dialect)} AND {holds_any(dialect, [phrase])}
        GROUP BY outcome, expected, outcome_rule"""
    matched = [
        (list_for(outcome, expected), is_listed, calls)
        for outcome, expected, is_listed, calls in session.query(sql, {"tool": call.tool})
    ]

    def changed_by(name: str) -> int:
        # A call that an earlier list decides never gets as far as this one.
        return sum(
            calls
            for now, is_listed, calls in matched
            if now != name and not (is_listed and now in names[: names.index(name)])
        )

    own, rules = list_for(call.outcome, call.expected), file.rules_for(call.tool)
    reachable = names[: names.index(deciding)] if deciding in names else names
    likeliest = "error" if own == "ok" else "ok"
    return [
        _suggestion(file, call.tool, name, [*getattr(rules, name), phrase], changed_by(name))
        for name in sorted(reachable, key=lambda name: name != likeliest)
        if name != own
    ]


def _suggestion(
    file: ConfigFile, tool: str, key: str, value: bool | list[str], changed_calls: int
) -> Suggestion:
    pattern = file.table_to_set(tool, key)
    return Suggestion(
        key, table_lines(pattern, **{key: value}), changed_calls, pattern in file.tools
    )
