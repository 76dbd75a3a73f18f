"""Who decides an attempt's outcome: a framework's flag, the tool, `error_if`, then the rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tooltrace._capture.content import result_text
from tooltrace._capture.outcomes import (
    Verdict,
    carries_error_flag,
    judge_exception,
    judge_flagged,
    judge_result,
    result_content,
)
from tooltrace._capture.outcomes.verdict import RETURNED_ERROR
from tooltrace._guard import warn_once
from tooltrace._record import Outcome

if TYPE_CHECKING:
    from tooltrace._capture.call import Call

# The result of an attempt that did not return. None is a result like any other.
NO_RESULT = object()
_ACCEPTED = Verdict(Outcome.OK, "error_if")


def judge_attempt(
    call: Call, result: object, error: BaseException | None, flagged: bool
) -> Verdict:
    inner = call.inner_verdict
    # An inner layer saw the real exception or the raw result, before a framework reworded it.
    inner_failure = inner if inner is not None and inner.outcome is not Outcome.OK else None
    if error is not None:
        verdict = judge_exception(error)
        return inner_failure if inner_failure and verdict.outcome is Outcome.ERROR else verdict
    if inner_failure is not None:
        return inner_failure
    if flagged or (type(result) is not str and carries_error_flag(result)):
        return judge_flagged(result)
    if call.declared_failure is not None:
        return call.declared_failure
    if inner is _ACCEPTED:
        return inner
    if call.options.error_if is not None:
        try:
            return _as_verdict(call.options.error_if(result), result)
        except Exception as fault:
            tool = call.start.tool
            warn_once(
                f"error_if {tool}",
                f"error_if of {tool} raised {type(fault).__name__}: using the built-in rules",
            )
    return judge_result(result)


def _as_verdict(answer: object, result: object) -> Verdict:
    if not answer:
        return _ACCEPTED
    error_type = answer if isinstance(answer, str) else RETURNED_ERROR
    return Verdict(Outcome.ERROR, "error_if", error_type, result_text(result_content(result)))
