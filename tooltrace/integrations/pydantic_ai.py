"""Pydantic AI. Pass `ToolTraceCapability()` among the `capabilities`, or use `instrument()`.

A capability is not told of invented names, refusals or the raw result of each attempt, and one
added to every agent would show in the user's run context. So this module also hooks the tool
manager.
"""

import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import pydantic_ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation

from tooltrace._capture.handle import CallHandle, enclosing_call, with_framework_span
from tooltrace._capture.offers import is_new_turn, record_offer
from tooltrace._capture.origin import Origin
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.outcomes import (
    Ending,
    Verdict,
    judge_bad_arguments,
    judge_exception,
    real_cause,
)
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, MALFORMED, REFUSED, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import REMOTE, describe
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

__all__ = ["ToolTraceCapability"]

_UUID7 = re.compile(r"\w{8}-\w{4}-7\w{3}-\w{4}-\w{12}")
_MANAGER = "pydantic_ai.tool_manager"
_EXECUTION = "pydantic_ai._tool_execution"
_GRAPH = "pydantic_ai._agent_graph"
_STREAM = "pydantic_ai.models._continuation:_ContinuationStreamedResponse"
_INSTRUMENTATION = "pydantic_ai.capabilities.instrumentation"
_Handler = Callable[[Any], Awaitable[Any]]
_hooks = Hooks("pydantic-ai-slim")


@dataclass
class ToolTraceCapability(AbstractCapability[Any]):
    """Records every tool call of the agent or run that it is passed to."""

    def __post_init__(self) -> None:
        _hooks.attach()

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: _Handler
    ) -> Any:
        return await _record_execution(ctx, call, partial(handler, args))


class _Validation:
    """One validation of a call's arguments. It makes a record only if it stops the call."""

    def __init__(self, ctx: Any, call: Any) -> None:
        self._ctx = ctx
        self._call = call
        self._recorded = False

    @guarded
    def on_failure(self, error: Exception, *, in_its_span: bool = False) -> None:
        """Record the call that `error` has stopped, unless that is done already."""
        if self._recorded or isinstance(error, pydantic_ai.exceptions.SkipToolValidation):
            return
        self._recorded = True
        if type(error).__name__ == "_ValidationDeferral":
            verdict = AWAITING_INPUT
        elif parse_arguments(self._call.args) is None:
            verdict = MALFORMED
        elif type(error).__name__ in {"ValidationError", "ModelRetry", "ToolFailed"}:
            verdict = judge_bad_arguments(error)
        else:
            verdict = judge_exception(error)
        _record_unreached(self._ctx, self._call, verdict, in_its_span=in_its_span)

    @guarded
    def on_success(self, tool: Any) -> None:
        """Record a pause if the tool's calls are deferred and this one is not approved."""
        if tool.tool_def.defer and not self._ctx.tool_call_approved:
            _record_unreached(self._ctx, self._call, AWAITING_INPUT)


# The model's request that is being carried out, and the handle that records it.
_current_execution: ContextVar[tuple[Any, CallHandle | None]] = ContextVar(
    "tooltrace_pydantic_call", default=(None, None)
)
_current_validation: ContextVar[_Validation | None] = ContextVar(
    "tooltrace_pydantic_check", default=None
)
# The ids of the streams whose turn is still to be recorded.
_open_streams: set[int] = set()


async def _record_execution(ctx: Any, call: Any, run: Callable[[], Awaitable[Any]]) -> Any:
    """Await `run()` as the model's `call`, unless a layer further out is recording that call."""
    if _current_execution.get()[0] is call:
        return await run()
    handle = _begin(ctx, call, in_its_span=_has_capability(ctx, Instrumentation)) or CallHandle()
    with scoped_value(_current_execution, (call, handle)):
        return await handle.run(run)


@guarded
def _has_capability(ctx: Any, capability: type) -> bool:
    return any(isinstance(present, capability) for present in ctx.capabilities.values())


def _is_recorded(ctx: Any) -> bool:
    """Say whether this run's calls are to be recorded."""
    return _hooks.is_instrumented or bool(_has_capability(ctx, ToolTraceCapability))


@guarded
def _begin(ctx: Any, call: Any, *, in_its_span: bool | None) -> CallHandle:
    """Begin the model's `call`. With `in_its_span`, record it on Pydantic AI's current span."""
    tool = (getattr(ctx.tool_manager, "tools", None) or {}).get(call.tool_name)
    about = (
        (tool.tool_def.description, tool.tool_def.parameters_json_schema) if tool else (None, None)
    )
    found = describe("pydantic_ai", call.tool_name, *about, tool and _function_of(tool))
    replies = (message for message in reversed(ctx.messages) if message.kind == "response")
    context = CallContext(
        conversation_id=_conversation_of(ctx),
        run_id=ctx.run_id,
        tool_call_id=call.tool_call_id,
        agent=getattr(ctx.agent, "name", None),
        model=getattr(next(replies, None), "model_name", None),
    )
    origin = Origin(context, turn=(ctx.run_id, ctx.run_step))
    return CallHandle(_interpret).begin(
        found, call.args, with_framework_span(origin) if in_its_span else origin
    )


@guarded
def _is_new_turn(ctx: Any, request: Any) -> bool:
    """Say whether this request offers tools, and no layer further out has recorded them.

    Output tools are claimed too, so that the model SDK's integration does not record them.
    """
    offered = request.model_request_parameters
    names = {tool.name for tool in (*offered.function_tools, *offered.output_tools)}
    return bool(names) and _is_recorded(ctx) and is_new_turn("pydantic_ai", names)


@guarded
def _record_turn(ctx: Any, request: Any, response: Any) -> None:
    """Record the function tools that a request offered."""
    offered = request.model_request_parameters
    given: list[ToolDefinition] = []
    deferred: list[ToolDefinition] = []
    for tool in offered.function_tools:
        waits = tool.defer_loading and tool.name not in offered.revealed_tool_names
        definition = ToolDefinition(tool.name, tool.description, tool.parameters_json_schema)
        (deferred if waits else given).append(definition)
    context = CallContext(
        conversation_id=_conversation_of(ctx),
        run_id=ctx.run_id,
        agent=getattr(ctx.agent, "name", None),
        model=getattr(response, "model_name", None) or request.model.model_name,
    )
    record_offer(given, context, deferred=deferred)


def _function_of(tool: Any) -> object:
    """Return the function behind a tool, or `REMOTE` if it has none in this process."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    function_schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(function_schema, "function", REMOTE)


def _conversation_of(ctx: Any) -> object:
    """Return the run's conversation id, or None to inherit that of an enclosing tool call.

    A run that is given no id makes up a UUID7, which should not start a conversation inside a tool.
    """
    is_nested = enclosing_call().conversation_id is not None
    return None if is_nested and _UUID7.fullmatch(str(ctx.conversation_id)) else ctx.conversation_id


def _record_unreached(ctx: Any, call: Any, verdict: Verdict, *, in_its_span: bool = False) -> None:
    """Record a call that never reached a tool."""
    if (handle := _begin(ctx, call, in_its_span=in_its_span)) is not None:
        handle.end(Ending(verdict=verdict))


@guarded
def _record_streamed_deferrals(processor: Any) -> None:
    """Record as paused the deferred calls of a streamed run, which no other hook sees."""
    ctx, output = processor.tool_manager.ctx, getattr(processor.final_result, "output", None)
    if isinstance(output, pydantic_ai.DeferredToolRequests) and _is_recorded(ctx):
        for kind in ("external", "unapproved"):
            for call in processor.tool_calls_by_kind[kind]:
                _record_unreached(ctx, call, AWAITING_INPUT)


def _interpret(ending: Ending) -> Ending | None:
    """Unwrap Pydantic AI's wrappers around results and errors, and map its signals to verdicts."""
    result, error = ending.result, ending.error
    if ending.verdict is not None:
        return None
    if isinstance(error, pydantic_ai.exceptions.SkipToolExecution):
        result, error = error.result, None
    if error is None:
        if isinstance(result, pydantic_ai.ToolDenied):
            return Ending(verdict=REFUSED._replace(message=result.message))
        return Ending(result.return_value if isinstance(result, pydantic_ai.ToolReturn) else result)
    if type(error).__name__ == "ToolRetriesExceeded":
        error = error.__cause__ or error
    error = real_cause(error)
    # A tool's own time limit is reworded as a request to try again.
    if isinstance(error, pydantic_ai.ModelRetry) and error.message.startswith("Timed out after"):
        timeout = Verdict(Outcome.TIMEOUT, "timeout_exception", "TimeoutError", error.message)
        return Ending(verdict=timeout)
    return Ending(error=error)


@_hooks.around(f"{_MANAGER}:ToolManager._run_execute_hooks")
async def _around_capabilities(proceed: Proceed, validated: Any) -> Any:
    """Record a call from outside all capabilities, unless `_inside_span` will record it."""
    ctx = getattr(validated, "ctx", None)
    if not _hooks.is_instrumented or _has_capability(ctx, Instrumentation):
        return await proceed()
    return await _record_execution(ctx, getattr(validated, "call", None), proceed)


@_hooks.around(f"{_INSTRUMENTATION}:Instrumentation.wrap_tool_execute")
async def _inside_span(proceed: Proceed, ctx: Any, call: Any, handler: _Handler) -> Any:
    """Begin the call inside the span of an instrumented agent, so that the record goes on it."""
    if not _hooks.is_instrumented:
        return await proceed()
    return await proceed(handler=lambda args: _record_execution(ctx, call, partial(handler, args)))


@_hooks.around(f"{_MANAGER}:ToolManager._raw_execute")
async def _around_tool(proceed: Proceed, validated: Any) -> Any:
    """Record one run of the tool as an attempt of the current call."""
    call, handle = _current_execution.get()
    is_this_call = call is getattr(validated, "call", None)
    return await (handle.attempt(_interpret).run(proceed) if handle and is_this_call else proceed())


@_hooks.around(f"{_MANAGER}:ToolManager._run_validate_hooks")
async def _around_validation(proceed: Proceed, call: Any, tool: Any, ctx: Any) -> Any:
    """Record a call that validation stops, or that is deferred for approval."""
    if not _is_recorded(ctx):
        return await proceed()
    validation = _Validation(ctx, call)
    try:
        with scoped_value(_current_validation, validation):
            arguments = await proceed()
    except Exception as error:
        validation.on_failure(error)
        raise
    validation.on_success(tool)
    return arguments


@_hooks.around(f"{_INSTRUMENTATION}:_record_retry")
def _inside_validation_span(proceed: Proceed, error: Exception) -> Any:
    """Record bad arguments while their span is open, which is only around this function."""
    if (validation := _current_validation.get()) is not None:
        validation.on_failure(error, in_its_span=True)
    return proceed()


@_hooks.around(f"{_MANAGER}:ToolManager._make_validation_failure")
def _around_unknown_name(proceed: Proceed, call: Any, ctx: Any, error: Exception) -> Any:
    if type(error).__name__ in {"_UnknownTool", "_ToolUnavailable"} and _is_recorded(ctx):
        _record_unreached(ctx, call, UNKNOWN._replace(message=str(error)))
    return proceed()


@_hooks.around(f"{_EXECUTION}:_ToolCallProcessor._collect_deferred_calls")
def _around_deferral(proceed: Proceed, self: Any) -> Any:
    _record_streamed_deferrals(self)
    return proceed()


@_hooks.around(f"{_MANAGER}:record_denied_tool_call", f"{_EXECUTION}:record_denied_tool_call")
def _around_refusal(proceed: Proceed, ctx: Any, call: Any) -> Any:
    if _is_recorded(ctx):
        _record_unreached(ctx, call, REFUSED)
    return proceed()


@_hooks.around(f"{_GRAPH}:model_request")
async def _around_request(proceed: Proceed, request_context: Any, run_context: Any) -> Any:
    """Record the turn after the response, so that it has the same model name as its calls."""
    is_new, response = _is_new_turn(run_context, request_context), None
    try:
        response = await proceed()
        return response
    finally:
        if is_new:
            _record_turn(run_context, request_context, response)


@_hooks.around(f"{_STREAM}._opening_segment")
def _around_stream_start(proceed: Proceed, self: Any) -> Any:
    """Claim a streamed turn in the reader's task, from which the SDK will send the request."""
    ctx, request = getattr(self, "run_context", None), getattr(self, "request_context", None)
    if ctx is not None and request is not None and _is_new_turn(ctx, request):
        _open_streams.add(id(self))
    return proceed()


@_hooks.around(f"{_STREAM}.aclose")
async def _around_stream_end(proceed: Proceed, self: Any) -> Any:
    """Record a streamed turn when its stream closes."""
    if id(self) in _open_streams:
        _open_streams.discard(id(self))
        _record_turn(self.run_context, self.request_context, self)
    return await proceed()
