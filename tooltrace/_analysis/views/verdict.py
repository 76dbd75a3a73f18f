"""Explains a call's outcome, and suggests lines for `tooltrace.toml` that would change it."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from tooltrace._analysis.suggestions import (
    Suggestion,
    list_suggestions,
    text_of,
    text_rules_suggestion,
)
from tooltrace._config import ConfigFile
from tooltrace._config.file import LISTS
from tooltrace._model.record import PROCESS_DIED, UNANSWERED, CallRecord, Outcome
from tooltrace._rules.outcomes.corrections import (
    CODE_RULES,
    CONFIG_RULE,
    FINAL_RULES,
    correct_stored,
    verdict_before_correction,
    verdict_of,
)
from tooltrace._store import Session

_RULE_DESCRIPTIONS = {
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


class VerdictExplanation(NamedTuple):
    # Why the rule applied, as a clause. It is None where the rule's name says enough.
    rule_description: str | None
    # Whether the tool's own code decided, which the file cannot overrule.
    is_by_code: bool = False
    # The phrase in the file that decided.
    phrase: str | None = None
    # The outcome that the file overruled.
    uncorrected: Outcome | None = None
    # Whether the file could change the outcome, and the key in it that decides now.
    is_correctable: bool = False
    deciding_key: str | None = None
    # Whether only the text of the result made the call a failure.
    is_guess: bool = False
    # The fields below need the store, so `explain_rule` leaves them empty.
    # Lines that would give the call another outcome, with the likeliest correction first.
    suggestions: Sequence[Suggestion] = ()
    # Lines that switch off the text rules, for a tool that returns documents.
    without_text_rules: Suggestion | None = None
    # The call has text, but no words that the tool's other calls lack.
    has_no_distinctive_words: bool = False


def explain_rule(call: CallRecord, file: ConfigFile) -> VerdictExplanation:
    """Say which rule decided the call's outcome, and what the file had to do with it."""
    rules, note = file.rules_for(call.tool), call.uncorrected_verdict
    before = verdict_before_correction(verdict_of(call), note, call.uncorrected_message)
    rule_description = _RULE_DESCRIPTIONS.get(call.outcome_rule or "")
    if rule_description is None and before.is_guess and note is None:
        rule_description = "the result reads as a failure"
    if before.rule in FINAL_RULES or call.outcome is Outcome.UNKNOWN_TOOL:
        return VerdictExplanation(rule_description, before.rule in CODE_RULES)
    correction = correct_stored(before, note, call.output_preview or "", rules)
    return VerdictExplanation(
        rule_description,
        phrase=correction.phrase,
        uncorrected=before.outcome if before.outcome is not call.outcome else None,
        is_correctable=True,
        deciding_key=correction.key,
        is_guess=before.is_guess and correction.key is None,
    )


def explain_verdict(session: Session, call: CallRecord, file: ConfigFile) -> VerdictExplanation:
    """Return what `explain_rule` does, and the lines that would give the call another outcome.

    Counting what those lines would change reads the text of all the tool's calls, which takes
    seconds in a large store.
    """
    rule = explain_rule(call, file)
    if not rule.is_correctable:
        return rule
    by_list = list_suggestions(session, call, file)
    # A list that is tried later than the one that decides would never be reached.
    names = list(takewhile(lambda name: name != rule.deciding_key, LISTS))
    likeliest = "error" if call.outcome is Outcome.OK else "ok"
    names.sort(key=lambda name: name != likeliest)
    rules_off = text_rules_suggestion(session, call.tool, file) if rule.is_guess else None
    has_unlisted_text = text_of(call) is not None and rule.deciding_key is None
    return rule._replace(
        suggestions=[by_list[name] for name in names if name in by_list],
        without_text_rules=rules_off,
        has_no_distinctive_words=has_unlisted_text and not by_list,
    )
