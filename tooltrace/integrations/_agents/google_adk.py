"""Records the tool calls of Google's Agent Development Kit.

A plugin would belong to one runner, and would miss a call that an earlier plugin answers. So this
hooks the function that carries out each call, in ordinary and live runs alike.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import trace

from tooltrace._capture.offers import record_offer
from tooltrace._guard import guarded, ignoring
from tooltrace._model.record import Outcome
from tooltrace._model.span_format import OPERATION, OPERATION_KEY
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.outcomes import NO_RESULT, Ending, Verdict
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, REFUSED, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._agents.requested_call import FoundTool, RequestedCall
from tooltrace.integrations._definitions import function_of
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

_TOOLS = "google.adk.flows.llm_flows.tools"
_REFUSED_ARGUMENTS = re.compile(r"Invoking `.*` failed (?:as the following mandatory|due to arg)")
_FIELD = re.compile(r"(?m)^(?:Parameter ')?(\w+)(?:': expected type|$)")
_hooks = Hooks("google-adk", used_by="google.adk.runners:Runner.run_async")


class _AdkCall(RequestedCall):
    """The call for one function call that ADK has prepared to run."""

    def __init__(self, invocation: Any, prepared: Any, agent: Any) -> None:
        self._prepared, self._context = prepared, prepared.tool_context
        reply = next(reversed(invocation.session.events), None)
        context = CallContext(
            tool_call_id=prepared.function_call.id,
            conversation_id=invocation.session.id,
            run_id=invocation.invocation_id,
            agent=agent.name,
            model=getattr(reply, "model_version", None) or _model_of(agent),
        )
        name, arguments, turn = (
            prepared.tool.name,
            prepared.function_args,
            getattr(reply, "id", None),
        )
        super().__init__("google_adk", name, arguments, context, turn, self._interpret_adk)

    @guarded
    def start_in_span(self) -> None:
        """Start the call on ADK's own span for it, which is the current span."""
        # ADK says what its span is for only when that ends.
        trace.get_current_span().set_attribute(OPERATION_KEY, OPERATION)
        exists = self._prepared.tool_lookup_error is None
        self.ensure_started(_found_tool(self._prepared.tool) if exists else None, in_its_span=True)

    @guarded
    def on_response_event(self, event: Any) -> None:
        """End the call with the response that ADK will give the model."""
        replies = [] if event is None else event.get_function_responses()
        self.end_with_answer(Ending(replies[0].response if replies else NO_RESULT))

    def _interpret_adk(self, ending: Ending) -> Ending | None:
        """Map ADK's signals for unknown tools, pauses, refusals and bad arguments to verdicts."""
        tool, actions, result = self._prepared.tool, self._context.actions, ending.result
        if self._prepared.tool_lookup_error is not None:
            return Ending(verdict=UNKNOWN)
        if actions.requested_tool_confirmations or actions.requested_auth_configs:
            return Ending(verdict=AWAITING_INPUT)
        if getattr(self._context.tool_confirmation, "confirmed", None) is False:
            return Ending(verdict=REFUSED)
        if tool.is_long_running and result is None:
            return Ending(verdict=AWAITING_INPUT)
        text = result.get("error") if type(result) is dict else None
        if isinstance(text, str) and _REFUSED_ARGUMENTS.match(text):
            # The rest of the text quotes the values, cut so that masking would not know them.
            fields = tuple(_FIELD.findall(text))
            message = f"{text.splitlines()[0]} {', '.join(fields)}"
            kind = Outcome.INVALID_ARGS
            return Ending(verdict=Verdict(kind, "bad_arguments", kind.value, message, fields))
        return None


def _model_of(agent: Any) -> str | None:
    with ignoring(Exception):  # Not every kind of agent has a model.
        return str(agent.canonical_model.model)
    return None


def _found_tool(tool: Any) -> FoundTool:
    """Return an ADK tool's function, description and schema."""
    schema = None
    with ignoring(Exception):  # A tool need not declare itself.
        declared = tool._get_declaration()
        schema = declared.parameters_json_schema or declared.parameters.model_dump(
            mode="json", exclude_none=True
        )
    return FoundTool(function_of(tool, "func", "run_async"), tool.description, schema)


_call: ContextVar[_AdkCall | None] = ContextVar("tooltrace_adk_call", default=None)


@_hooks.around(
    f"{_TOOLS}._caller:_execute_single_prepared_call",
    f"{_TOOLS}._live_caller:_execute_single_prepared_call",
)
async def _around_call(
    proceed: Proceed,
    invocation_context: Any,
    prepared_call: Any,
    agent: Any,
    tool_runner: Callable[[], Awaitable[Any]],
) -> Any:
    """Create the call for a model's request, and record each run of its tool as an attempt."""
    call = (
        guarded(_AdkCall)(invocation_context, prepared_call, agent)
        if _hooks.is_instrumented
        else None
    )
    with scoped_value(_call, call):
        return await (
            proceed(tool_runner=partial(call.run_attempt, tool_runner)) if call else proceed()
        )


@_hooks.around("google.adk.telemetry._instrumentation:record_tool_execution")
def _around_span(proceed: Proceed) -> Any:
    """Start and end the current call inside ADK's span for it."""
    call = _call.get()
    return proceed() if call is None else _inside_span(proceed(), call)


@asynccontextmanager
async def _inside_span(span: Any, call: _AdkCall) -> AsyncIterator[Any]:
    """Enter ADK's span for a call, and start and end the call while that span is open."""
    async with span as scope:
        call.start_in_span()
        try:
            yield scope
        except BaseException as error:
            call.finish(Ending(error=error))
            raise
        call.on_response_event(getattr(scope, "function_response_event", None))


@guarded
def _record_turn(request: Any, invocation: Any) -> None:
    """Record the tools that a request to the model offers."""
    given, deferred = read_definitions(request.config.tools or ())
    context = CallContext(
        conversation_id=invocation.session.id,
        run_id=invocation.invocation_id,
        agent=invocation.agent.name,
        model=request.model,
    )
    record_offer(given, context, layer="google_adk", deferred=deferred)


@_hooks.around("google.adk.telemetry._instrumentation:record_inference_telemetry")
def _around_request(proceed: Proceed, llm_request: Any, invocation_context: Any) -> Any:
    if _hooks.is_instrumented:
        _record_turn(llm_request, invocation_context)
    return proceed()
