"""Applies the outcome rules to another tracer's span."""

import re

from tooltrace._intake.formats.otlp.conventions import SpanResult
from tooltrace._intake.formats.otlp.decoding import Span
from tooltrace._model.record import FAILURES, Outcome
from tooltrace._rules.outcomes import (
    NO_RESULT,
    SUCCESS,
    Verdict,
    judge_bad_arguments,
    judge_exception,
    judge_flagged,
    judge_result,
)
from tooltrace._rules.outcomes.mcp import judge_protocol_error
from tooltrace._rules.outcomes.verdict import MAX_MESSAGE, RETURNED_ERROR
from tooltrace._rules.received import CARRIERS, VAGUE_TYPES

_STATUS_RULE = "span_status"
_CLASS = re.compile(r"(?:([A-Za-z_]\w{0,99})\.(?:\w{1,99}\.){0,9})?([A-Z]\w{0,99})", re.ASCII)
# The rules know a class by its package too, which some tracers leave off.
_PACKAGES = {
    "CancelledError": "asyncio",
    "GraphInterrupt": "langgraph",
    "ParentCommand": "langgraph",
    "ApprovalRequired": "pydantic_ai",
    "CallDeferred": "pydantic_ai",
}
_BAD_ARGUMENTS = frozenset({"AI_InvalidToolInputError", "AI_InvalidToolArgumentsError"})
_NO_SUCH_TOOL = "AI_NoSuchToolError"
_RPC_CODE_KEYS = ("rpc.response.status_code", "rpc.status_code", "rpc.jsonrpc.error_code")
_RPC_SUCCESS = ("0", "OK", "200")
# LangSmith calls every error an `Exception`, whose message is the real one's repr and traceback.
_PRINTED_ERROR = re.compile(
    r"""(?s)([A-Z]\w{1,99})\((['"]?)(.{0,8000}?)\2\)(?:\s*Traceback \(most recent call|\s*$)"""
)


def judge_span(span: Span, tool: str, result: SpanResult) -> Verdict:
    """Return the verdict on a tool span, from its RPC code, its status and its result."""
    code = span.text(*_RPC_CODE_KEYS) or "0"
    if re.fullmatch(r"-\d{1,9}", code):
        return judge_protocol_error(int(code), span.status_message[:MAX_MESSAGE])
    is_error = span.is_error or span.text("langfuse.observation.level") == "ERROR"
    if is_error or span.text("error.type") or code.upper() not in _RPC_SUCCESS:
        return _judge_failure(span, tool, result)
    if result.flagged:
        return judge_flagged(result.value)
    return SUCCESS if result.value is NO_RESULT else judge_result(result.value)


def _judge_failure(span: Span, tool: str, result: SpanResult) -> Verdict:
    """Return the verdict on a span that is marked as failed, from its exception or message."""
    raised = [event.attributes for event in span.events if event.name == "exception"]
    details = span._replace(attributes=span.attributes | (raised[-1] if raised else {}))
    kind = details.text("exception.type", "error.type")
    exception_message = details.text("exception.message", "langfuse.observation.status_message")
    message = exception_message or span.status_message
    if kind in (None, "Exception") and (printed := _PRINTED_ERROR.match(message)):
        kind, message = printed[1], printed[3]
    message = message[:MAX_MESSAGE]
    named = _CLASS.fullmatch(kind or "")
    error = _fake_exception(named[1], named[2], message) if named else Exception(message)
    name = named[2] if named else kind

    if name in _BAD_ARGUMENTS or _failed_validation(span, tool, message):
        return judge_bad_arguments(error)._replace(error_type=name or "ValidationError")
    if name == _NO_SUCH_TOOL:
        return Verdict(Outcome.UNKNOWN_TOOL, _STATUS_RULE, name, message or None)
    if named and named[2] not in CARRIERS and not named[2].isupper():
        return judge_exception(error)

    verdict = judge_flagged(message or (None if result.value is NO_RESULT else result.value))
    if verdict.outcome is Outcome.ERROR and name:
        # A code such as `timeout` or ETIMEDOUT can say what the message does not.
        is_timeout = judge_flagged(name).outcome is Outcome.TIMEOUT
        verdict = verdict._replace(outcome=Outcome.TIMEOUT) if is_timeout else verdict
    if verdict.outcome in FAILURES and name not in (None, "_OTHER"):
        says_more = name in VAGUE_TYPES and verdict.error_type != RETURNED_ERROR
        verdict = verdict if says_more else verdict._replace(error_type=name)
    return verdict._replace(rule=_STATUS_RULE)


def _failed_validation(span: Span, tool: str, message: str) -> bool:
    """Say whether the tool's own arguments failed validation.

    A validation error from the tool's body names some other pydantic model than the tool's own.
    """
    if span.text("pydantic_ai.tool.failure_stage") == "validation":
        return True
    found = re.search(r"\d validation errors? for (\S+)", message[:200])
    return found is not None and found[1] in (tool, f"call[{tool}]", f"{tool}Arguments")


def _fake_exception(package: str | None, name: str, message: str) -> BaseException:
    """Return an exception with this class name and package, for the outcome rules to judge."""
    # A ValidationError gets no package, or the rules would ask it for details that only pydantic's
    # real class has.
    module = (name != "ValidationError" and package) or _PACKAGES.get(name, "builtins")
    error: BaseException = type(name, (Exception,), {"__module__": module})(message)
    return error
