"""Who decides an attempt's outcome: a framework's flag, the tool, `error_if`, then the rules."""

from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._guard import reraise_interrupt, warn_once
from tooltrace._model.record import Outcome
from tooltrace._rules.masking import message_text
from tooltrace._rules.outcomes.envelopes import carries_error_flag, result_content
from tooltrace._rules.outcomes.exceptions import judge_bad_arguments, judge_exception
from tooltrace._rules.outcomes.reasons import explain
from tooltrace._rules.outcomes.results import judge_flagged, judge_result
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR, SUCCESS, Verdict

# The result of an attempt that did not return. None is a result like any other.
NO_RESULT = object()
_ACCEPTED = Verdict(Outcome.OK, "error_if")


def judge_attempt(
    result: object,
    error: BaseException | None = None,
    flagged: bool = False,
    tool: str = "",
    options: Options = NO_OPTIONS,
    declared: Verdict | None = None,
    inner: Verdict | None = None,
) -> Verdict:
    """`declared` is the failure that the tool stated, and `inner` an inner layer's verdict."""
    # An inner layer saw the real exception or the raw result, before a framework reworded it.
    inner_failure = inner if inner is not None and inner.outcome is not Outcome.OK else None
    is_flagged = flagged or (type(result) is not str and carries_error_flag(result))
    if inner_failure is not None and (is_flagged or error is not None):
        inner_failure = inner_failure._replace(is_guess=False)
    if error is not None:
        verdict = judge_exception(error)
        return inner_failure if inner_failure and verdict.outcome is Outcome.ERROR else verdict
    if inner_failure is not None:
        return inner_failure
    if is_flagged:
        return judge_flagged(result)
    if declared is not None:
        return declared
    if inner is _ACCEPTED:
        return inner
    if result is NO_RESULT:
        return SUCCESS
    if options.error_if is not None:
        try:
            return _as_verdict(options.error_if(result), result)
        except Exception as fault:
            reraise_interrupt(fault)
            warn_once(
                f"error_if {tool}",
                f"error_if of {tool} raised {type(fault).__name__}: using the built-in rules",
            )
    return judge_result(result)


def judge_rejection(given: Outcome | str, reason: str | BaseException | None) -> Verdict:
    """Judge a call that an integration says did not run."""
    if given not in list(Outcome):
        warn_once("rejected", f"rejected() takes an Outcome, so {given!r:.60} counts as an error")
        given = Outcome.ERROR
    outcome = Outcome(given)
    if outcome is Outcome.INVALID_ARGS and isinstance(reason, BaseException):
        return judge_bad_arguments(reason)
    return explain("rejected", str(reason or ""), error_type=outcome.value, outcome=outcome)


def _as_verdict(answer: object, result: object) -> Verdict:
    if not answer:
        return _ACCEPTED
    error_type = answer if isinstance(answer, str) else RETURNED_ERROR
    return Verdict(Outcome.ERROR, "error_if", error_type, message_text(result_content(result)))
