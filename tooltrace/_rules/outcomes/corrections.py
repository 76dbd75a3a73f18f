"""Corrects a verdict by a tool's lists in `tooltrace.toml`, and suggests text for those lists."""

import re
from functools import lru_cache
from operator import attrgetter
from unicodedata import normalize

from tooltrace._config.file import LISTS, NO_RULES, ToolRules
from tooltrace._config.file_lines import tool_lines
from tooltrace._model.record import FAILURES, FIELDS, CallRecord, Outcome
from tooltrace._rules.masking import result_text
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes.reasons import explain
from tooltrace._rules.outcomes.verdict import MAX_MESSAGE, SUCCESS, Verdict

CONFIG_RULE = "config"
# The program's own code gave these, and it outranks the file.
CODE_RULES = frozenset({"error_if", "fail", "rejected"})
# These go by an exception or a flag, and every other rule by what the result says.
_STATED_RULES = frozenset(
    {"exception", "returned_exception", "error_flag", "span_status", "process_died"}
)
END_CHARS = 2000
_MAX_PHRASE = 60
_MIN_PHRASE = 8
_ACCEPTED = Verdict(Outcome.OK, CONFIG_RULE)
_lists_of = attrgetter(*LISTS)
_json_escape = lazy(r'\\(?:u([0-9a-fA-F]{4})|([nrt])|(["/\\]))')
# What masking and cutting left, which the tool's own text does not hold.
_mark = lazy(r"\[REDACTED\]|(?:\[[REDACT]{0,8})?…|^<\d+ bytes>$")
# What differs from one call to the next: a long number or id, a time, a path or an address.
_particular = lazy(r"[\w.:-]*(?:\d{4}|\d:\d\d)[\w.:-]*|(?<![\w<])[\w:.~-]*/[^\s'\"]+", re.ASCII)


def has_lists(rules: ToolRules) -> bool:
    return any(_lists_of(rules))


def ends_of(content: object) -> tuple[str, str]:
    """Return the head of a result as text, long enough for a message, and its tail."""
    if type(content) is bytes or type(content) is bytearray:
        return result_text(content[:MAX_MESSAGE]), result_text(content[-END_CHARS:])
    text = result_text(content)
    return text[:MAX_MESSAGE], text[-END_CHARS:]


def corrected(verdict: Verdict, rules: ToolRules, ends: tuple[str, str] = ("", "")) -> Verdict:
    """Return the verdict that stands under these rules, given `ends_of` the result."""
    if not is_correctable(verdict):
        return verdict
    if has_lists(rules) and (found := first_listed(rules, verdict.message or "", *ends)):
        return _listed(*found, verdict, ends[0])
    return SUCCESS if verdict.is_guess and not rules.text_rules else verdict


def is_correctable(verdict: Verdict) -> bool:
    # The name of a tool that does not exist must never become a tool's.
    is_invented = verdict.outcome is Outcome.UNKNOWN_TOOL and not verdict.is_guess
    return not (is_invented or verdict.rule in CODE_RULES or verdict.rule == CONFIG_RULE)


def first_listed(
    rules: ToolRules, message: str, head: str = "", tail: str = ""
) -> tuple[str, str] | None:
    """Return the first list with a phrase that these texts hold, and that phrase."""
    text = "\0".join((message[:END_CHARS], message[-END_CHARS:], head[:END_CHARS], tail))
    if "\\" in text:
        text += "\0" + _json_escape().sub(_unescaped, text)
    text = _folded(text)
    for name in LISTS:
        for phrase in getattr(rules, name):
            if _folded_phrase(phrase) in text:
                return name, phrase
    return None


def verdict_of(record: CallRecord) -> Verdict:
    verdict = stored_verdict(record.outcome, record.outcome_rule, record.error_message)
    # Releases without `expected` had no list that made an error expected.
    expected = bool(record.expected) if verdict.rule == CONFIG_RULE else record.expected
    return verdict._replace(
        error_type=record.error_type, invalid_fields=record.invalid_fields, expected=expected
    )


def stored_verdict(outcome: Outcome, rule: str | None, message: str | None) -> Verdict:
    """Rebuild a verdict from what a record stores.

    Only an `error` shows whether text alone caused it. Other outcomes keep the text rule's name
    even when the framework flagged the result.
    """
    is_guess = outcome is Outcome.ERROR and rule is not None and rule not in _STATED_RULES
    return Verdict(outcome, rule, None, message, is_guess=is_guess)


def correction_lines(
    tool: str, outcome: Outcome, recorded: str | None, rules: ToolRules = NO_RULES
) -> str | None:
    """Return the lines that give `outcome` to calls with this recorded message or preview.

    The list that the tool has in `rules` is repeated, since these lines will replace it.
    """
    if (phrase := phrase_in(recorded or "")) is None:
        return None
    phrases = list(dict.fromkeys([*getattr(rules, outcome.value), phrase]))
    return tool_lines(tool, **{outcome.value: phrases})


def phrase_in(recorded: str) -> str | None:
    """Return words from masked text that the original held, and that its like will hold too."""
    pieces = [" ".join(piece.split()) for piece in _mark().split(recorded)]
    general = [part for piece in pieces for part in _particular().split(piece)]
    for candidates, least in ((general, _MIN_PHRASE), (general + pieces, 1)):
        for candidate in candidates:
            if sum(map(str.isalnum, phrase := _shortened(candidate))) >= least:
                return phrase
    return None


def _shortened(text: str) -> str:
    if len(text) > _MAX_PHRASE:
        text = text[:_MAX_PHRASE].rpartition(" ")[0] or text[:_MAX_PHRASE]
    return text.strip(" :,'\"")


def _listed(name: str, phrase: str, before: Verdict, head: str) -> Verdict:
    if (outcome := LISTS[name]) is Outcome.OK:
        return _ACCEPTED
    message = before.message or head
    # A record keeps only the start of a message, which must show why the call failed.
    is_in_view = _folded_phrase(phrase) in _folded(message[: FIELDS["error_message"].limit])
    message = message if is_in_view or before.message else phrase
    error_type = before.error_type if before.outcome in FAILURES else None
    verdict = explain(CONFIG_RULE, message, error_type=error_type, outcome=outcome)
    if outcome is Outcome.INVALID_ARGS and before.invalid_fields:
        return verdict._replace(invalid_fields=before.invalid_fields)
    return verdict._replace(expected=name == "expected")


def _folded(text: str) -> str:
    return " ".join(normalize("NFC", text).casefold().split())


_folded_phrase = lru_cache(1024)(_folded)


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1], 16)) if found[1] else found[3] or " "
