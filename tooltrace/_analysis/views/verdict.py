"""Why a call has its outcome, and the lines for `tooltrace.toml` that would give it another."""

from typing import NamedTuple

from tooltrace._config import ConfigFile, tool_lines
from tooltrace._config.file import LISTS
from tooltrace._model.record import PRESUMED_RULES, PROCESS_DIED, UNANSWERED, CallRecord, Outcome
from tooltrace._rules.outcomes.corrections import (
    CODE_RULES,
    CONFIG_RULE,
    corrected,
    correction_lines,
    first_listed,
    verdict_of,
)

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


class Correction(NamedTuple):
    outcome: Outcome
    lines: str


class Explanation(NamedTuple):
    # What the rule goes by, where its name may not say.
    ground: str | None
    # The phrase in the file that decided, or that would decide such a call now.
    phrase: str | None
    # What the file in force gives such a call, if that is not what this one got.
    now: Outcome | None
    # The likeliest first.
    corrections: list[Correction]
    # For a tool that returns documents, which may say anything.
    without_text_rules: str | None
    # The file has this tool's table already, and TOML allows no second one.
    has_table: bool
    is_by_code: bool


def explain_verdict(call: CallRecord, file: ConfigFile) -> Explanation:
    rules, verdict = file.rules_for(call.tool), verdict_of(call)
    preview, is_by_code = call.output_preview or "", verdict.rule in CODE_RULES
    ground = _GROUNDS.get(verdict.rule or "")
    ground = ground or ("the result reads as a failure" if verdict.is_guess else None)
    if is_by_code or verdict.rule in PRESUMED_RULES or call.outcome is Outcome.UNKNOWN_TOOL:
        return Explanation(ground, None, None, [], None, False, is_by_code)

    found = first_listed(rules, verdict.message or "", preview)
    now = LISTS[found[0]] if found else corrected(verdict, rules).outcome
    # A list that is tried later than the one that matches would never be reached.
    is_listed = found or (verdict.rule == CONFIG_RULE and getattr(rules, now.value, None))
    listed = list(dict.fromkeys(LISTS.values()))
    reachable = listed[: listed.index(now)] if is_listed else listed
    likeliest = Outcome.ERROR if now is Outcome.OK else Outcome.OK
    corrections = [
        Correction(outcome, lines)
        for outcome in sorted(reachable, key=lambda outcome: outcome is not likeliest)
        if outcome is not now
        and (lines := correction_lines(call.tool, outcome, verdict.message or preview, rules))
    ]
    is_still_a_guess = verdict.is_guess and rules.text_rules and not found
    return Explanation(
        ground,
        found[1] if found else None,
        None if now is call.outcome else now,
        corrections,
        tool_lines(call.tool, text_rules=False) if is_still_a_guess else None,
        call.tool in file.tools,
        is_by_code,
    )
