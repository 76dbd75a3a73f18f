"""Judges a raised exception. Libraries are known by their class names, and never imported."""

from functools import lru_cache
from traceback import walk_tb
from typing import Any

from tooltrace._guard import reraise_interrupt
from tooltrace._model.record import FAILURES, INTERRUPTED, Outcome
from tooltrace._rules.masking.introspection import class_names, instance_attributes, mro_names
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes import mcp, validation
from tooltrace._rules.outcomes.reasons import is_bad_edit, reports_timeout
from tooltrace._rules.outcomes.verdict import MAX_ERROR_TYPE, MAX_MESSAGE, Verdict

_MAX_WRAPPERS = 8
_RAISED = (Outcome.ERROR, "exception")
_TIMED_OUT = (Outcome.TIMEOUT, "timeout_exception")
_CANCELLED = (Outcome.CANCELLED, "cancellation")
_PAUSED = (Outcome.PAUSED, "pause")
_CONTROL_FLOW = (Outcome.OK, "control_flow")
_REFUSED = (Outcome.DENIED, "refusal")
# The nearest class in an exception's ancestry decides.
_CLASSES = {
    "asyncio.CancelledError": _CANCELLED,
    "concurrent.CancelledError": _CANCELLED,
    "trio.Cancelled": _CANCELLED,
    "builtins.GeneratorExit": _CANCELLED,
    "builtins.KeyboardInterrupt": (Outcome.CANCELLED, INTERRUPTED),
    "langgraph.GraphDrained": _CANCELLED,
    "pydantic_ai.RunCancelled": _CANCELLED,
    "agents.MCPToolCancellationError": _CANCELLED,
    "langgraph.GraphInterrupt": _PAUSED,
    "pydantic_ai.ApprovalRequired": _PAUSED,
    "pydantic_ai.CallDeferred": _PAUSED,
    "mcp.UrlElicitationRequiredError": _PAUSED,
    "langgraph.ParentCommand": _CONTROL_FLOW,
    "pydantic_ai.SkipToolExecution": _CONTROL_FLOW,
    "pydantic_ai.SkipToolValidation": _CONTROL_FLOW,
    "langchain.ToolCallLimitExceededError": _REFUSED,
    "agents.ToolInputGuardrailTripwireTriggered": _REFUSED,
    "agents.ToolOutputGuardrailTripwireTriggered": _REFUSED,
    # urllib3 derives a refused connection from its timeout.
    "urllib3.NewConnectionError": _RAISED,
}
_timeout_class = lazy(
    r"(?<!Invalid)(?:Timeout|TimedOut|DeadlineExceeded)(?:Error|Exception|Expired)?$"
)
# These wrappers always have the real error as their cause.
_WRAPPERS = frozenset(
    {"tenacity.RetryError", "mcp.UnexpectedToolError"}
    | {"pydantic_ai.ToolRetryError", "pydantic_ai.ToolFailedError"}
)
_PROTOCOL_ERRORS = frozenset({"mcp.McpError", "mcp.MCPError"})
# Tools raise these too, so one is a wrapper only if its message opens with `_WRAPPER_WORDS`.
_POSSIBLE_WRAPPERS = frozenset(
    {"langchain_core.ToolException", "mcp.ToolError", "fastmcp.ToolError", "agents.UserError"}
    | _PROTOCOL_ERRORS
)
_WRAPPER_WORDS = ("Error executing tool", "Error calling tool", "Error running tool")
# These hold a timeout as their reason or first argument.
_TRANSPORT_ERRORS = frozenset(
    {"urllib.URLError", "urllib3.MaxRetryError", "requests.ConnectionError"}
)


def judge_exception(error: BaseException) -> Verdict:
    """Judge an exception that came out of a tool's body."""
    error = real_cause(error)
    try:
        if (code := _protocol_code(error)) is not None:
            verdict = mcp.judge_protocol_error(code, str(error))
            # The tool made a bad call to another tool. That is its fault, and not the model's.
            is_refused = verdict.outcome in (Outcome.INVALID_ARGS, Outcome.UNKNOWN_TOOL)
            return (
                verdict._replace(outcome=Outcome.ERROR, invalid_fields=())
                if is_refused
                else verdict
            )
        outcome, rule = _classify(error)
    except Exception as fault:
        reraise_interrupt(fault)
        outcome, rule = _RAISED
    if outcome not in FAILURES:
        return Verdict(
            outcome, rule, None, _error_message(error) if outcome is Outcome.DENIED else None
        )
    message = _error_message(error)
    if outcome is Outcome.ERROR and message and is_bad_edit(message):
        return Verdict(Outcome.INVALID_ARGS, "editor_error", _class_name(error), message)
    expected = False if _could_not_start_a_program(error) else None
    return Verdict(outcome, rule, _class_name(error), message, expected=expected)


def judge_bad_arguments(error: BaseException) -> Verdict:
    """Judge an exception that the caller knows to come from checking the arguments."""
    error = real_cause(error)
    try:
        # Frameworks raise an error of their own from pydantic's.
        problems = validation.problems_in_error(error)
        if not problems and error.__cause__ is not None:
            problems = validation.problems_in_error(error.__cause__)
        problems = problems or validation.problems_in_schema_error(error)
        message = _error_message(error)
        problems = problems or validation.problems_in_text(message or "")
        if problems:
            fields, message = validation.fields_of(problems), validation.summary_of(problems)
        else:
            fields = validation.fields_in_prose(message or "")
    except Exception as fault:
        reraise_interrupt(fault)
        fields, message = (), None
    return Verdict(Outcome.INVALID_ARGS, "bad_arguments", _class_name(error), message, fields)


def real_cause(error: BaseException) -> BaseException:
    """Return the exception inside any wrappers, such as tenacity's `RetryError`."""
    for _ in range(_MAX_WRAPPERS):
        try:
            inner = _inner_exception(error)
        except Exception as fault:
            reraise_interrupt(fault)
            break
        if inner is None:
            break
        error = inner
    return error


def _inner_exception(error: Any) -> BaseException | None:
    """Return the exception that `error` only passes on, or None if it is no wrapper."""
    names = class_names(error)
    inner: BaseException | None = None
    if "builtins.BaseExceptionGroup" in names:
        members = error.exceptions[:_MAX_WRAPPERS]
        inner = members[0] if len(set(map(type, members))) == 1 else None
    elif not _WRAPPERS.isdisjoint(names) or (
        not _POSSIBLE_WRAPPERS.isdisjoint(names) and str(error).startswith(_WRAPPER_WORDS)
    ):
        inner = error.__cause__
    return inner


def _could_not_start_a_program(error: BaseException) -> bool:
    """Say whether `subprocess` raised the error. Its message reads like that of a missing file."""
    if not issubclass(type(error), OSError):
        return False
    frames = walk_tb(vars(BaseException)["__traceback__"].__get__(error))
    return any(frame.f_code.co_name == "_execute_child" for frame, _ in frames)


def _protocol_code(error: BaseException) -> int | None:
    """Return the JSON-RPC code of an MCP error, or None for any other exception."""
    cls: type = type(error)
    if next(iter(mro_names(cls))) not in _PROTOCOL_ERRORS:
        return None
    code = instance_attributes(instance_attributes(error).get("error")).get("code")
    return code if type(code) is int else None


def _classify(error: BaseException) -> tuple[Outcome, str]:
    """Return an exception's outcome and rule, by its class or by a timeout that it carries."""
    cls: type = type(error)
    kind = _classify_class(cls)
    if kind is not _RAISED:
        return kind
    if not _POSSIBLE_WRAPPERS.isdisjoint(class_names(error)):
        return _TIMED_OUT if reports_timeout(str(error)[:MAX_MESSAGE]) else _RAISED
    inner: Any = error
    for _ in range(_MAX_WRAPPERS):
        if _TRANSPORT_ERRORS.isdisjoint(class_names(inner)):
            break
        inner = instance_attributes(inner).get("reason") or next(iter(inner.args), None)
    reason: type = type(inner)
    return _TIMED_OUT if _classify_class(reason) is _TIMED_OUT else _RAISED


@lru_cache(maxsize=512)
def _classify_class(cls: type) -> tuple[Outcome, str]:
    """Return the outcome and rule of the nearest known class in an exception's ancestry."""
    for name in mro_names(cls):
        if name in _CLASSES:
            return _CLASSES[name]
        if _timeout_class().search(name):
            return _TIMED_OUT
    return _RAISED


def _class_name(error: BaseException) -> str:
    """Return the name of an exception's class, without running code of its metaclass."""
    name: str = vars(type)["__name__"].__get__(type(error))
    return name[:MAX_ERROR_TYPE]


def _error_message(error: BaseException) -> str | None:
    """Return an exception's message without the input values that pydantic quotes."""
    try:
        if problems := validation.problems_in_error(error):
            return validation.summary_of(problems)
        return validation.without_inputs(str.__str__(str(error))[:MAX_MESSAGE]) or None
    except Exception as fault:
        reraise_interrupt(fault)
        return None
