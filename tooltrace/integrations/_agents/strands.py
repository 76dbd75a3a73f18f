"""Records the tool calls of Strands Agents.

Strands' own hooks belong to one agent, and fire outside its span for the tool. So this hooks the
executor, and the tool itself, which runs inside that span.
"""

import re
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import trace

from tooltrace._capture.offers import record_offer
from tooltrace._guard import guarded
from tooltrace._model.span_format import PART_OF_KEY
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.outcomes import Ending, judge_bad_arguments
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, CANCELLED, REFUSED, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._agents.requested_call import FoundTool, RequestedCall
from tooltrace.integrations._definitions import function_of
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import observe_events, scoped_value

_EXECUTOR = "strands.tools.executors._executor"
_hooks = Hooks("strands-agents", used_by="strands:Agent.stream_async")
_run_ids: WeakKeyDictionary[object, str] = WeakKeyDictionary()


class _StrandsCall(RequestedCall):
    """The call for one `toolUse` block of a model's reply."""

    # Strands would end its span before it decides on a retry. This ends it when the call ends.
    end_span: Callable[[], object] | None = None

    def __init__(self, agent: Any, tool_use: Any, state: Any, run: object) -> None:
        turn = state.get("event_loop_cycle_id")
        # With no turn, the program has called the tool itself.
        context = _context_of(agent, agent.model if turn else None, run, tool_use["toolUseId"])
        super().__init__("strands", tool_use["name"], tool_use["input"], context, turn, _interpret)
        self.spans: list[Any] = []
        tools = agent.tool_registry
        self.strands_tool = tools.dynamic_tools.get(self.name) or tools.registry.get(self.name)

    @guarded
    def start_for_tool(self, tool: Any, *, in_its_span: bool = False) -> None:
        """Start the call of `tool`, which is None if the agent has no tool of that name."""
        self.strands_tool = tool
        spec = tool and tool.tool_spec
        function = function_of(tool, "_tool_func", "stream")
        found = tool and FoundTool(function, spec["description"], spec["inputSchema"].get("json"))
        self.ensure_started(found, in_its_span=in_its_span)

    @guarded
    def on_tool_event(self, event: Any) -> None:
        """End the attempt if this event from the tool is a result or an interrupt."""
        if (ending := self._ending_in(event)) is not None:
            self.end_attempt(ending)

    @guarded
    def on_executor_event(self, event: Any) -> None:
        """End the call if this event from the executor is the final answer or an interrupt."""
        if (ending := self._ending_in(event)) is not None:
            self.start_for_tool(self.strands_tool)
            self.end_with_answer(ending)

    def _ending_in(self, event: Any) -> Ending | None:
        """Return the ending that a result or an interrupt shows, or None for any other event."""
        kind = type(event).__name__
        if kind == "ToolInterruptEvent":
            return Ending(verdict=AWAITING_INPUT)
        if kind != "ToolResultEvent" or event.backgrounded:
            return None
        result, verdict = event.tool_result, None if self.strands_tool else UNKNOWN
        return Ending(_content_of(result), event.exception, result["status"] == "error", verdict)

    def close(self, error: BaseException | None) -> None:
        """End the call if it is still open, and then the span whose end was put off."""
        if error is not None:
            self.start_for_tool(self.strands_tool)
        self.finish(Ending(error=error) if error else None)
        if self.end_span is not None:
            self.end_span()


def _context_of(agent: Any, model: object, run: object, call_id: str | None = None) -> CallContext:
    config = getattr(model, "config", None)
    return CallContext(
        tool_call_id=call_id,
        conversation_id=getattr(agent, "session_id", None),
        run_id=run and _run_ids.setdefault(run, str(uuid.uuid4())),
        agent=agent.name,
        model=config.get("model_id") if isinstance(config, dict) else None,
    )


def _content_of(result: Any) -> object:
    """Return a result's blocks as one text if they are all text, and else as their values."""
    parts = [block.get("text", block.get("json", block)) for block in result.get("content", ())]
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return parts[0] if len(parts) == 1 else parts


def _interpret(ending: Ending) -> Ending | None:
    """Map Strands' cancellations, interrupts and validation errors to verdicts."""
    error = ending.error
    if ending.is_error and ending.result == "Tool execution cancelled":
        return Ending(verdict=CANCELLED)
    if type(error).__name__ == "InterruptException":
        return Ending(verdict=AWAITING_INPUT)
    if type(error) is ValueError and str(error).startswith("Validation failed for input param"):
        return Ending(verdict=judge_bad_arguments(error.__cause__ or error))
    return None


_call: ContextVar[_StrandsCall | None] = ContextVar("tooltrace_strands_call", default=None)


@_hooks.around(f"{_EXECUTOR}:ToolExecutor._stream")
def _around_call(
    proceed: Proceed, agent: Any, tool_use: Any, invocation_state: Any, invocation_context: Any
) -> Any:
    """Create the call for a model's request, and end it with the executor's final answer."""
    if not _hooks.is_instrumented:
        return proceed()
    call = guarded(_StrandsCall)(agent, tool_use, invocation_state, invocation_context)
    if call is None:
        return proceed()
    return observe_events(
        proceed(), partial(scoped_value, _call, call), call.on_executor_event, call.close
    )


@_hooks.around(f"{_EXECUTOR}:_run_tool")
def _around_tool(proceed: Proceed, ctx: Any, tool_context: object) -> Any:
    """Record one run of the tool as an attempt. A background run is a call of its own."""
    call, close = _call.get(), None
    if tool_context is not None and _hooks.is_instrumented:  # It runs in the background.
        call = guarded(_StrandsCall)(
            ctx.agent, ctx.tool_use, ctx.invocation_state, ctx.invocation_context
        )
        close = call.close if call else None
    if call is None:
        return proceed()
    call.start_for_tool(ctx.tool, in_its_span=True)
    call.spans.append(trace.get_current_span())
    call.begin_attempt()
    return observe_events(proceed(), call.as_current, call.on_tool_event, close)


@_hooks.around("strands.telemetry.tracer:Tracer.end_tool_call_span")
def _around_span_end(proceed: Proceed, span: Any) -> None:
    """Keep the call's own span open, and mark the span of each further attempt as part of it."""
    call = _call.get()
    if call and call.is_open and call.spans and span is call.spans[-1]:
        if call.span is call.spans[0]:
            call.end_span = partial(proceed, span=call.span)
        if span is call.span:
            return
        span.set_attribute(PART_OF_KEY, call.id)
    proceed()


@_hooks.around("strands.hooks.registry:HookRegistry.invoke_callbacks_async")
async def _around_hooks(proceed: Proceed, event: Any) -> Any:
    """Record the calls that the program's hooks have stopped before the executor."""
    answer = await proceed()
    if _hooks.is_instrumented and type(event).__name__ == "BeforeToolsEvent":
        _record_stopped_calls(event, answer)
    return answer


@guarded
def _record_stopped_calls(batch: Any, answer: Any) -> None:
    """Record the calls of a reply that will never reach the executor.

    A hook may cancel or interrupt the whole batch, and Strands drops a call with a malformed name.
    `answer` is the event and the interrupts that the hooks raised.
    """
    for tool_use in filter(None, (block.get("toolUse") for block in batch.message["content"])):
        is_malformed = not re.fullmatch(r"[\w-]{1,64}", tool_use["name"], re.ASCII)
        if answer[1] or batch.cancel or is_malformed:
            call = _StrandsCall(
                batch.agent, tool_use, batch.invocation_state, batch.invocation_context
            )
            call.start_for_tool(call.strands_tool)
            verdict = AWAITING_INPUT if answer[1] else REFUSED if batch.cancel else UNKNOWN
            call.finish(Ending(verdict=verdict))


@_hooks.around("strands.event_loop.event_loop:_structured_output_request")
def _around_request(proceed: Proceed, ctx: Any) -> Any:
    """Record the turn here, where Strands picks a request's tools after all middleware."""
    picked = proceed()
    if _hooks.is_instrumented:
        _record_turn(ctx, picked)
    return picked


@guarded
def _record_turn(ctx: Any, picked: Any) -> None:
    context = _context_of(ctx.agent, ctx.model, ctx.invocation_context)
    record_offer(read_definitions(picked[0])[0], context, layer="strands")
