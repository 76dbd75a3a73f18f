"""Corrects a verdict by a tool's lists in `tooltrace.toml`.

`_store/corrections.py` does the same in SQL to the calls that are stored.
"""

import re
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple
from unicodedata import normalize

from tooltrace._config.file import LISTS, ToolRules
from tooltrace._model.record import FAILURES, FIELDS, PRESUMED_RULES, CallRecord, Outcome
from tooltrace._rules.masking import result_text
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.opening_patterns import OPENINGS
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.short_reply_patterns import SHORT_REPLIES
from tooltrace._rules.outcomes.uncorrected import UncorrectedVerdict, fingerprint
from tooltrace._rules.outcomes.verdict import FLAG_RULE, MAX_MESSAGE, SUCCESS, Verdict

CONFIG_RULE = "config"
NO_TEXT_RULES = "text_rules"
# These rules come from the program's own code, which outranks the file.
CODE_RULES = frozenset({"error_if", "fail", "rejected"})
FINAL_RULES = CODE_RULES | PRESUMED_RULES | {CONFIG_RULE}
# An `error` by one of these rests only on what the result says.
TEXT_RULES = frozenset({*OPENINGS, *SHORT_REPLIES, "exception_name", "http_status"}) | {
    f"{name}_field" for name in ("is_error", "success", "status", "error", "message")
}
END_CHARS = 2000
_ACCEPTED = Verdict(Outcome.OK, CONFIG_RULE)
_lists_of = attrgetter(*LISTS)
_json_escape = lazy(r'\\(?:u([0-9a-fA-F]{4})|([nrt])|(["/\\]))')


class Correction(NamedTuple):
    """The verdict that stands under a tool's rules."""

    verdict: Verdict
    # The list that gave it, or `NO_TEXT_RULES`. It is None if the rules leave the call alone.
    key: str | None = None
    phrase: str | None = None

    @property
    def cause(self) -> str | None:
        """The phrase's fingerprint or else the key, which the record notes as the cause."""
        return self.key if self.phrase is None else phrase_fingerprint(self.phrase)


def has_lists(rules: ToolRules) -> bool:
    """Say whether a tool's rules list any phrase."""
    return any(_lists_of(rules))


def list_for(outcome: str, expected: bool | None) -> str:
    """Return the name of the list that gives this verdict, or the outcome's if there is none."""
    return "expected" if expected and outcome == Outcome.ERROR else str(outcome)


def head_and_tail(content: object) -> tuple[str, str]:
    """Return the head of a result as text, long enough for a message, and its tail."""
    if type(content) is bytes or type(content) is bytearray:
        return result_text(content[:MAX_MESSAGE]), result_text(content[-END_CHARS:])
    text = result_text(content)
    return text[:MAX_MESSAGE], text[-END_CHARS:]


def correct(
    verdict: Verdict, rules: ToolRules, ends: tuple[str, str] = ("", ""), cause: str | None = None
) -> Correction:
    """Return the verdict that a tool's lists and its `text_rules` setting make of `verdict`.

    `ends` are the result's head and tail. `cause` is that of an earlier correction, whose phrase
    may have been in text that was not stored.
    """
    # A call of an invented tool stays `unknown_tool`, or its name would become a real tool's row.
    is_invented = verdict.outcome is Outcome.UNKNOWN_TOOL and not (verdict.is_guess or cause)
    if is_invented or verdict.rule in FINAL_RULES:
        return Correction(verdict)
    if has_lists(rules) and (
        found := _find_listed_phrase(rules, verdict.message or "", *ends, cause)
    ):
        return Correction(_verdict_from_list(*found, verdict, ends[0]), *found)
    if rules.text_rules:
        return Correction(verdict)
    if verdict.is_guess or cause == NO_TEXT_RULES:
        return Correction(SUCCESS, NO_TEXT_RULES)
    # This failure was flagged. Under a text rule's name, a reader of the store would take it for
    # one that rests on text alone, and undo it.
    is_misnamed = verdict.outcome is Outcome.ERROR and verdict.rule in TEXT_RULES
    return Correction(verdict._replace(rule=FLAG_RULE) if is_misnamed else verdict)


def correct_stored(
    verdict: Verdict, note: str | None, preview: str, rules: ToolRules
) -> Correction:
    """Apply a tool's rules to a stored call.

    `verdict` is the one from before any correction, and `note` is the call's `uncorrected_verdict`.
    """
    earlier = UncorrectedVerdict.parse(note)
    return correct(verdict, rules, (preview, ""), earlier.cause if earlier else None)


def verdict_of(record: CallRecord) -> Verdict:
    """Return the verdict that a record states."""
    # Releases without `expected` had no list that made an error expected.
    expected = bool(record.expected) if record.outcome_rule == CONFIG_RULE else record.expected
    details = record.error_type, record.error_message, record.invalid_fields
    return Verdict(record.outcome, record.outcome_rule, *details, expected=expected)


def verdict_before_correction(stated: Verdict, note: str | None, message: str | None) -> Verdict:
    """Return a stored call's verdict from before any correction, given its `uncorrected_` fields.

    Only an `error` shows whether text alone caused it. Other outcomes keep the text rule's name
    even when the framework flagged the result.
    """
    earlier = UncorrectedVerdict.parse(note)
    verdict = earlier.verdict(stated.message or message) if earlier else stated
    is_guess = verdict.outcome is Outcome.ERROR and verdict.rule in TEXT_RULES
    return verdict._replace(is_guess=is_guess)


def normalize_phrase(text: str) -> str:
    """Return text as the lists compare it: in NFC, without case, and with single spaces."""
    return " ".join(normalize("NFC", text).casefold().split())


_normalize_cached = lru_cache(1024)(normalize_phrase)


@lru_cache(1024)
def phrase_fingerprint(phrase: str) -> str:
    """Return the letters by which a record names the phrase that corrected it."""
    return fingerprint(normalize_phrase(phrase))


def _find_listed_phrase(
    rules: ToolRules, message: str, head: str, tail: str, cause: str | None
) -> tuple[str, str] | None:
    """Return the first list, and its phrase, that matches the call's text or its `cause`."""
    text = "\0".join((message[:END_CHARS], message[-END_CHARS:], head[:END_CHARS], tail))
    if "\\" in text:
        text += "\0" + _json_escape().sub(_unescape, text)
    text = normalize_phrase(text)
    for name in LISTS:
        for phrase in getattr(rules, name):
            if _normalize_cached(phrase) in text or (
                cause is not None and cause in (name, phrase_fingerprint(phrase))
            ):
                return name, phrase
    return None


def _verdict_from_list(name: str, phrase: str, before: Verdict, head: str) -> Verdict:
    """Return the verdict that the list `name` gives, with what still holds of the one before."""
    if (outcome := LISTS[name]) is Outcome.OK:
        return _ACCEPTED
    message = before.message or head
    # A record keeps only the start of a message, which must show why the call failed.
    is_in_view = _normalize_cached(phrase) in normalize_phrase(
        message[: FIELDS["error_message"].limit]
    )
    message = message if is_in_view or before.message else phrase
    error_type = before.error_type if before.outcome in FAILURES else None
    verdict = failure_verdict(CONFIG_RULE, message, error_type=error_type, outcome=outcome)
    if outcome is Outcome.INVALID_ARGS and before.invalid_fields:
        return verdict._replace(invalid_fields=before.invalid_fields)
    return verdict._replace(expected=name == "expected")


def _unescape(found: re.Match[str]) -> str:
    """Return the character for a JSON escape, or a space for an escaped line break or tab."""
    return chr(int(found[1], 16)) if found[1] else found[3] or " "
