"""Judges an attempt by its exception, a framework's flag, `fail()`, `error_if` and the rules."""

from typing import Any

from msgspec import Struct

from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._guard import reraise_interrupt, warn_once
from tooltrace._model.record import Outcome
from tooltrace._rules.masking import message_text
from tooltrace._rules.outcomes.envelopes import Unwrapped
from tooltrace._rules.outcomes.exceptions import judge_bad_arguments, judge_exception
from tooltrace._rules.outcomes.reasons import failure_verdict
from tooltrace._rules.outcomes.results import judge_unwrapped
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR, SUCCESS, Verdict

# The result of an attempt that did not return. None is a result like any other.
NO_RESULT = object()
_ACCEPTED = Verdict(Outcome.OK, "error_if")


class Excerpt(Struct, frozen=True):
    """The start of a result that came in pieces, and its full length."""

    text: str
    chars: int


class Ending(Struct, frozen=True):
    """How an attempt ended, as the layer that saw it reports."""

    result: Any = NO_RESULT
    error: BaseException | None = None
    # The framework has marked the result as a failure.
    is_error: bool = False
    # If this is given, it stands, and the rules do not judge the result or the error.
    verdict: Verdict | None = None
    # If this is given, it is recorded as the output, and `result` only decides the outcome.
    excerpt: Excerpt | None = None


def judge_attempt(
    ending: Ending,
    result: Unwrapped,
    tool: str = "",
    options: Options = NO_OPTIONS,
    declared: Verdict | None = None,
    inner: Verdict | None = None,
) -> Verdict:
    """Return the verdict on an attempt, given its ending and that ending's unwrapped result.

    `declared` is the failure that the tool stated, and `inner` is an inner layer's verdict.
    """
    if ending.verdict is not None:
        return ending.verdict
    error, is_flagged = ending.error, ending.is_error or result.is_flagged
    # An inner layer saw the real exception or the raw result, before a framework reworded it.
    inner_failure = inner if inner is not None and inner.outcome is not Outcome.OK else None
    if inner_failure is not None and (is_flagged or error is not None):
        inner_failure = inner_failure._replace(is_guess=False)
    if error is not None:
        verdict = judge_exception(error)
        return inner_failure if inner_failure and verdict.outcome is Outcome.ERROR else verdict
    if inner_failure is not None:
        return inner_failure
    if is_flagged:
        return judge_unwrapped(result, is_error=True)
    if declared is not None:
        return declared
    if inner is _ACCEPTED:
        return inner
    if result.value is NO_RESULT:
        return SUCCESS
    if options.error_if is not None:
        try:
            return _error_if_verdict(options.error_if(result.value), result.content)
        except Exception as fault:
            reraise_interrupt(fault)
            warn_once(
                f"error_if {tool}",
                f"error_if of {tool} raised {type(fault).__name__}: using the built-in rules",
            )
    return judge_unwrapped(result)


def judge_rejection(given: Outcome | str, reason: str | BaseException | None) -> Verdict:
    """Judge a call that an integration says did not run."""
    if given not in list(Outcome):
        warn_once("rejected", f"rejected() takes an Outcome, so {given!r:.60} counts as an error")
        given = Outcome.ERROR
    outcome = Outcome(given)
    if outcome is Outcome.INVALID_ARGS and isinstance(reason, BaseException):
        return judge_bad_arguments(reason)
    return failure_verdict("rejected", str(reason or ""), error_type=outcome.value, outcome=outcome)


def _error_if_verdict(answer: object, content: object) -> Verdict:
    """Return the verdict for what `error_if` answered. A string names the error's type."""
    if not answer:
        return _ACCEPTED
    error_type = answer if isinstance(answer, str) else RETURNED_ERROR
    return Verdict(Outcome.ERROR, "error_if", error_type, message_text(content))
