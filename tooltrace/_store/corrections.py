"""Shows stored calls as `tooltrace.toml` judges them now.

This is `_rules/outcomes/corrections.py` in SQL. No stored verdict is ever rewritten: `decision_sql`
says which key of the file decides each call, and `corrected_calls` gives the verdicts that follow.

A correction that was made when the call was recorded is undone if the reader's file no longer has
it. That holds only if the reader's file stands for the program's: it is in the same folder, or it
has lists for that tool. One store may serve many programs, each with a file of its own.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from tooltrace._config import ConfigFile, read_file
from tooltrace._config.file import LISTS
from tooltrace._config.file_finding import searched_folders
from tooltrace._model.record import FAILURES, Outcome
from tooltrace._rules.outcomes.corrections import (
    CONFIG_RULE,
    FINAL_RULES,
    NO_TEXT_RULES,
    TEXT_RULES,
    phrase_fingerprint,
)
from tooltrace._rules.outcomes.uncorrected import EMPTY, EXPECTED, UncorrectedVerdict, fingerprint
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR
from tooltrace._store.dialect import Dialect

# A call's decision is the key of the file that matches it, such as `ok`, or one of these two.
KEEP, UNDO = "", "undo"
_ORIGINAL = "uncorrected_verdict"
# The lists' phrases are searched for in these columns.
TEXT_COLUMNS = ("error_message", "output_preview", "uncorrected_message")
_glob_part = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)


class CorrectionLists(NamedTuple):
    """The lists in the reader's `tooltrace.toml` that override the verdicts of stored calls."""

    # Each glob with the keys that decide verdicts, in the file's order.
    tables: dict[str, dict[str, Any]]
    # The fingerprints of the folders whose corrections are undone.
    folders: Sequence[str]
    # True if a file exists and has no mistakes.
    is_from_file: bool = False

    @classmethod
    def from_file(cls, file: ConfigFile) -> "CorrectionLists":
        """Return the lists in a parsed `tooltrace.toml`, which may be missing or have mistakes."""
        keys = {*LISTS, NO_TEXT_RULES}
        tables = {
            pattern: {key: value for key, value in table.items() if key in keys}
            for pattern, table in file.tools.items()
            if not keys.isdisjoint(table)
        }
        if file.path is None:
            return cls(tables, list(map(fingerprint, searched_folders())))
        # A mistake may hide a list that is still wanted, so no correction is undone.
        if file.mistakes:
            return cls(tables, [])
        return cls(tables, [fingerprint(file.path.parent)], is_from_file=True)

    @classmethod
    def load(cls) -> "CorrectionLists":
        """Return the lists in the `tooltrace.toml` that this process uses."""
        return cls.from_file(read_file())

    def undo_condition(self, dialect: Dialect) -> str:
        """Return the SQL condition that a call was corrected by a file that these lists replace."""
        folder = _original(dialect, "folder")
        tests = [_is_in(dialect, folder, self.folders)]
        if self.is_from_file:
            # Earlier releases did not note the folder.
            tests += [f"{folder} IS NULL", *(_is_tool(dialect, glob) for glob in self.tables)]
        return f"({_ORIGINAL} IS NOT NULL AND ({' OR '.join(tests)}))"

    def candidate_condition(self, dialect: Dialect) -> str:
        """Return a cheap SQL condition that every call meets whose decision may not be `KEEP`."""
        tools = [_is_tool(dialect, pattern) for pattern in self.tables]
        return f"({' OR '.join([*tools, f'{_ORIGINAL} IS NOT NULL'])})"


def contains_any_phrase(dialect: Dialect, phrases: Iterable[str]) -> str:
    """Return the condition that a call's stored text holds one of the phrases."""
    pattern = dialect.literal("(?i)" + "|".join(map(_phrase_pattern, phrases)))
    found = (f"coalesce({dialect.matches(text, pattern)}, false)" for text in TEXT_COLUMNS)
    return f"({' OR '.join(found)})"


def is_correctable(dialect: Dialect) -> str:
    """Return the SQL condition that a list may override a call's verdict."""
    is_final = _is_in(dialect, "outcome_rule", FINAL_RULES)
    return f"({_was_corrected(dialect)} OR NOT (outcome = '{Outcome.UNKNOWN_TOOL}' OR {is_final}))"


def is_guess(dialect: Dialect) -> str:
    """Return the SQL condition that a call was judged an `error` only by the text of its result."""
    outcome = f"coalesce({_original(dialect, 'outcome')}, outcome)"
    rule = f"CASE WHEN {_ORIGINAL} IS NULL THEN outcome_rule ELSE {_original(dialect, 'rule')} END"
    return f"({outcome} = '{Outcome.ERROR}' AND {_is_in(dialect, rule, TEXT_RULES)})"


def decision_sql(dialect: Dialect, lists: CorrectionLists) -> str:
    """Return the SQL for the key that decides a stored call, or `UNDO` or `KEEP`."""
    cause = _original(dialect, "cause")

    def is_listed(name: str, phrases: Sequence[str]) -> str:
        """Return the condition that the list `name`, with these phrases, matches a call."""
        if not phrases:
            return "false"
        causes = [name, *map(phrase_fingerprint, phrases)]
        return f"({contains_any_phrase(dialect, phrases)} OR {_is_in(dialect, cause, causes)})"

    def is_accepted(name: str, has_text_rules: bool) -> str:
        """Return the condition that `text_rules = false` turns a call into a success."""
        was_accepted = _is_in(dialect, cause, [name])
        return "false" if has_text_rules else f"({is_guess(dialect)} OR {was_accepted})"

    tests: dict[str, Callable[[str, Any], str]] = dict.fromkeys(LISTS, is_listed)
    tests[NO_TEXT_RULES] = is_accepted
    cases = [f"WHEN NOT {is_correctable(dialect)} THEN '{KEEP}'"]
    for key, test in tests.items():
        # Of the tables that match a tool, the last one with this key wins.
        by_tool = " ".join(
            f"WHEN {_is_tool(dialect, pattern)} THEN {test(key, table[key])}"
            for pattern, table in reversed(lists.tables.items())
            if key in table
        )
        cases += [f"WHEN CASE {by_tool} ELSE false END THEN '{key}'"] * bool(by_tool)
    cases.append(
        f"WHEN {_was_corrected(dialect)} AND {lists.undo_condition(dialect)} THEN '{UNDO}'"
    )
    return f"CASE {' '.join(cases)} ELSE '{KEEP}' END"


def corrected_calls(dialect: Dialect, decided: str) -> str:
    """Return the SELECT for `calls`, given one for the stored calls with a column `decision`."""
    failures = [outcome.value for outcome in FAILURES]
    accepted = _is_in(dialect, "decision", [Outcome.OK, NO_TEXT_RULES])
    was_ok = f"{_original(dialect, 'outcome')} = '{Outcome.OK}'"
    message = "coalesce(error_message, uncorrected_message)"
    outcome = (
        f"CASE WHEN {accepted} THEN 'ok' WHEN decision = 'expected' THEN 'error' ELSE decision END"
    )
    note = " || ' ' || ".join(
        (
            "outcome",
            f"coalesce(replace(nullif(outcome_rule, ''), ' ', '_'), '{EMPTY}')",
            f"CASE WHEN expected THEN '{EXPECTED}' ELSE '{EMPTY}' END",
            f"'{EMPTY} {EMPTY}'",
            f"coalesce(nullif(error_type, ''), '{EMPTY}')",
        )
    )
    # For each column, its value when a correction is undone, and when the file decides.
    columns = {
        "outcome": (f"coalesce({_original(dialect, 'outcome')}, outcome)", outcome),
        "outcome_rule": (
            _original(dialect, "rule"),
            f"CASE WHEN decision != '{NO_TEXT_RULES}' THEN '{CONFIG_RULE}' END",
        ),
        "expected": (
            f"CASE WHEN {_original(dialect, 'outcome')} = 'error'"
            f" THEN CAST({_original(dialect, 'expected')} IS NOT NULL AS BOOLEAN) END",
            "CASE decision WHEN 'expected' THEN true WHEN 'error' THEN false END",
        ),
        "error_type": (
            _original(dialect, "error_type"),
            f"CASE WHEN {_is_in(dialect, outcome, failures)} THEN coalesce("
            f"error_type, {_original(dialect, 'error_type')}, '{RETURNED_ERROR}') END",
        ),
        "error_message": (
            f"CASE WHEN NOT {was_ok} THEN {message} END",
            f"CASE WHEN NOT {accepted} THEN coalesce({message}, output_preview) END",
        ),
        "invalid_fields": tuple(
            f"CASE WHEN {value} = '{Outcome.INVALID_ARGS}' THEN invalid_fields ELSE [] END"
            for value in (_original(dialect, "outcome"), "decision")
        ),
        _ORIGINAL: ("NULL", f"coalesce({_ORIGINAL}, {note})"),
        "uncorrected_message": ("NULL", f"CASE WHEN {accepted} THEN {message} END"),
    }
    values = (
        f"CASE WHEN decision = '{KEEP}' THEN {name} WHEN decision = '{UNDO}' THEN {undone}"
        f" ELSE {decided_value} END AS {name}"
        for name, (undone, decided_value) in columns.items()
    )
    return f"SELECT * REPLACE ({', '.join(values)}) FROM ({decided}) AS decided"


def _original(dialect: Dialect, field: str) -> str:
    """Return the SQL for one field of the verdict that a call had before it was corrected.

    The column holds the fields of `UncorrectedVerdict` between spaces. An empty field is NULL.
    """
    place = UncorrectedVerdict._fields.index(field)
    value = "(.*)" if field == UncorrectedVerdict._fields[-1] else "([^ ]*).*"
    pattern = dialect.literal(f"(?s)^{'[^ ]* ' * place}{value}")
    group = dialect.literal(r"\1")
    return f"nullif({dialect.replace_all(_ORIGINAL, pattern, group)}, '{EMPTY}')"


def _was_corrected(dialect: Dialect) -> str:
    """Return the SQL condition that a call has a well-formed `uncorrected_verdict`.

    The form is checked because any sender may have written that field.
    """
    pattern = f"^(?:{'|'.join(Outcome)}) {'[^ ]+ ' * (len(UncorrectedVerdict._fields) - 2)}"
    return f"coalesce({dialect.matches(_ORIGINAL, dialect.literal(pattern))}, false)"


def _is_in(dialect: Dialect, value: str, choices: Iterable[str]) -> str:
    """Return the SQL condition that `value` is among `choices`. It is never NULL."""
    listed = ", ".join(map(dialect.literal, sorted(choices)))
    return f"coalesce({value} IN ({listed}), false)" if listed else "false"


def _is_tool(dialect: Dialect, glob: str) -> str:
    """Return the SQL condition that a call's tool matches a glob, as the recorder matches it."""
    is_name = f"tool = {dialect.literal(glob)}"
    if not any(character in glob for character in "*?["):
        return is_name
    pattern = "(?s)^" + "".join(map(_glob_pattern, _glob_part.findall(glob))) + r"\z"
    return f"({is_name} OR {dialect.matches('tool', dialect.literal(pattern))})"


def _glob_pattern(part: str) -> str:
    """Translate one character or one `[...]` class of a glob into RE2."""
    if len(part) == 1:
        return {"*": ".*", "?": "."}.get(part) or _escape(part)
    is_negated = part[1] == "!"
    members = re.findall(r"(?s)(.)(?:-(.))?", part[1 + is_negated : -1])
    ranges = [
        f"{_escape(first)}-{_escape(last or first)}"
        for first, last in members
        if first <= (last or first)
    ]
    if not ranges:  # RE2 has no empty class.
        return "." if is_negated else r"[^\s\S]"
    return f"[{'^' * is_negated}{''.join(ranges)}]"


def _phrase_pattern(phrase: str) -> str:
    """Return the RE2 pattern for a phrase with any spacing, also where JSON has escaped it."""
    words = normalize("NFC", phrase).split()
    return r"(?:[\s\pZ]|\\[nrt])+".join("".join(map(_character_pattern, word)) for word in words)


def _character_pattern(character: str) -> str:
    """Return the RE2 pattern for a character in any Unicode form, or as a JSON escape."""
    if character.isascii():
        return r"\\?" * (character in '"/\\') + _escape(character)
    forms = {character, normalize("NFD", character), character.casefold()}
    forms |= {
        f"\\u{ord(case):04x}" for case in (character.lower(), character.upper()) if len(case) == 1
    }
    return f"(?:{'|'.join(''.join(map(_escape, form)) for form in sorted(forms))})"


def _escape(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"
