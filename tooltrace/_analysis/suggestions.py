"""Suggests lines for `tooltrace.toml` that correct a call and its kind, and counts their effect."""

from datetime import datetime, timedelta
from typing import NamedTuple

from tooltrace._analysis.phrases import CallText, distinctive_phrase
from tooltrace._config import ConfigFile
from tooltrace._config.file import LISTS
from tooltrace._config.file_lines import table_lines
from tooltrace._model.record import CallRecord
from tooltrace._rules.outcomes.corrections import CONFIG_RULE, NO_TEXT_RULES, list_for
from tooltrace._store import Params, Session
from tooltrace._store.corrections import TEXT_COLUMNS, contains_any_phrase, is_correctable, is_guess
from tooltrace._store.interface import Row

_COMPARED_CALLS = 1000
_RECENT = timedelta(hours=12)
_TEXT = f"coalesce({', '.join(TEXT_COLUMNS)})"


class Suggestion(NamedTuple):
    """Lines for the file, and what they would do."""

    # The key that they set.
    key: str
    lines: str
    # How many stored calls would get another verdict.
    changed_calls: int
    # The file has this table already, and TOML allows no second one. Otherwise the lines go last.
    has_table: bool


def text_of(call: CallRecord) -> str | None:
    """Return the stored text that says most about how a call ended."""
    return next(filter(None, (getattr(call, field) for field in TEXT_COLUMNS)), None)


def list_suggestions(session: Session, call: CallRecord, file: ConfigFile) -> dict[str, Suggestion]:
    """Return the lines that would move a call and its like to each other list, by the list's name.

    They add a phrase that sets the call apart. There are none if the call has no such phrase.
    """
    text = text_of(call)
    phrase = text and distinctive_phrase(
        CallText(text, call.arguments), _other_calls(session, call, text)
    )
    if not phrase:
        return {}
    dialect, names = session.dialect, list(LISTS)
    sql = f"""
        SELECT outcome, expected, outcome_rule, count(*) FROM calls
        WHERE tool = $tool AND {is_correctable(dialect)}
          AND {contains_any_phrase(dialect, [phrase])}
        GROUP BY outcome, expected, outcome_rule"""
    matched = [
        (list_for(outcome, expected), rule == CONFIG_RULE, calls)
        for outcome, expected, rule, calls in session.query(sql, {"tool": call.tool})
    ]

    def changed_by(name: str) -> int:
        # A call that an earlier list decides never gets as far as this one.
        return sum(
            calls
            for now, is_listed, calls in matched
            if now != name and not (is_listed and now in names[: names.index(name)])
        )

    rules = file.rules_for(call.tool)
    return {
        name: _suggestion(file, call.tool, name, [*getattr(rules, name), phrase], changed_by(name))
        for name in names
        if name != list_for(call.outcome, call.expected)
    }


def text_rules_suggestion(session: Session, tool: str, file: ConfigFile) -> Suggestion:
    """Return the lines that switch off the built-in rules for a tool's results."""
    sql = f"""
        SELECT count(*) FROM calls
        WHERE tool = $tool AND uncorrected_verdict IS NULL AND {is_guess(session.dialect)}"""
    [(guesses,)] = session.query(sql, {"tool": tool})
    return _suggestion(file, tool, NO_TEXT_RULES, False, guesses)


def _other_calls(session: Session, call: CallRecord, text: str) -> list[CallText]:
    """Return the tool's latest calls with another text, and its latest with the same outcome."""
    params = {"tool": call.tool, "id": call.id, "outcome": call.outcome, "text": text}
    rows = {
        id: row
        for condition in (f"{_TEXT} != $text", f"outcome = $outcome AND {_TEXT} IS NOT NULL")
        for id, *row in _latest_rows(session, condition, params, call.started_at - _RECENT)
    }
    own = list_for(call.outcome, call.expected)
    return [
        CallText(said, arguments, list_for(outcome, expected) == own)
        for outcome, expected, arguments, said in rows.values()
    ]


def _latest_rows(session: Session, condition: str, params: Params, recent: datetime) -> list[Row]:
    """Return the tool's latest other calls that meet a condition."""
    # Reading the text of a busy tool's whole history takes seconds, and is seldom needed.
    for period in ("started_at >= $recent", "true"):
        rows = session.query(
            f"""SELECT id, outcome, expected, arguments, {_TEXT} FROM calls
            WHERE tool = $tool AND id != $id AND {period} AND {condition}
            ORDER BY started_at DESC, id LIMIT {_COMPARED_CALLS}""",
            {**params, "recent": recent},
        )
        if len(rows) == _COMPARED_CALLS:
            break
    return rows


def _suggestion(
    file: ConfigFile, tool: str, key: str, value: bool | list[str], changed_calls: int
) -> Suggestion:
    """Return the suggestion that sets `key` to `value` in the right table for the tool."""
    pattern = file.table_to_set(tool, key)
    lines = table_lines(pattern, **{key: value})
    return Suggestion(key, lines, changed_calls, pattern in file.tools)
