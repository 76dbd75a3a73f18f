"""The OpenAI Agents SDK. Pass `ToolTraceHooks()` as a run's `hooks`, or use `instrument()`.

The SDK's own hooks get one and the same text for every failure, and nothing for a call that never
reaches its tool. So the work is done around its internals, all of which are named in this module.
"""

import uuid
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Self

import agents

from tooltrace._capture import model_requests
from tooltrace._capture.handle import CallHandle
from tooltrace._capture.offers import is_new_turn, record_offer
from tooltrace._capture.origin import Origin
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.history import RecentCache
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages import pair_calls
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.outcomes import (
    NO_RESULT,
    Ending,
    Verdict,
    judge_bad_arguments,
    judge_exception,
    validation,
)
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, MALFORMED, REFUSED, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import REMOTE, describe
from tooltrace.integrations._model_sdks.exchange import framework_records_hosted_calls
from tooltrace.integrations._model_sdks.recording import record_call
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value
from tooltrace.integrations._toolsets import split_loaded

__all__ = ["ToolTraceHooks"]

_FRAMEWORK = "openai_agents"
_EXECUTION = "agents.run_internal.tool_execution"
_LOOP = "agents.run_internal.run_loop"
_TURNS = "agents.run_internal.turn_resolution"
_recorded_hosted_calls: RecentCache[bool] = RecentCache(1000)
_hooks = Hooks("openai-agents")


class ToolTraceHooks(agents.RunHooks[Any]):
    """Records the function and hosted tool calls of the runs that it is given to, and inner runs.

    To have hooks of your own as well, subclass it. They need not call `super()`.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _hooks.attach()
        return super().__new__(cls)


class _AgentRun:
    """The state of one `Runner` call, which says where its tool calls come from.

    `is_explicit` says that this run, or one around it, was given `ToolTraceHooks`.
    """

    def __init__(self, conversation_id: str | None, is_explicit: bool, model: Any = None) -> None:
        self.id = str(uuid.uuid4())
        self.conversation_id = conversation_id
        self.is_explicit = is_explicit
        self.model = model
        self.turn = 0
        # The agent whose reply is being acted on.
        self.agent: Any = None
        # The tools that are enabled for the coming turn.
        self.tools: Sequence[Any] = ()

    def begin(self, name: str, tool: Any, tool_call: Any, agent: Any) -> CallHandle:
        """Begin the model's `tool_call`. `tool` is None if the agent has no such tool."""
        server = getattr(getattr(tool, "_tool_origin", None), "mcp_server_name", None)
        function = getattr(tool, "__wrapped__", getattr(tool, "on_invoke_tool", None))
        about = getattr(tool, "description", None), getattr(tool, "params_json_schema", None)
        found = describe(_FRAMEWORK, name, *about, function if server is None else REMOTE)
        return CallHandle().begin(found, tool_call.arguments, self.origin(agent, tool_call.call_id))

    def origin(self, agent: Any, call_id: str | None, seconds_ago: float | None = 0.0) -> Origin:
        """Return where a call that `agent` makes in this run comes from."""
        model = self.model or agent.model or agents.models.get_default_model()
        trace = agents.get_current_trace()
        context = CallContext(
            conversation_id=self.conversation_id or getattr(trace, "group_id", None),
            run_id=self.id,
            tool_call_id=call_id,
            agent=agent.name,
            model=model if isinstance(model, str) else getattr(model, "model", None),
        )
        return Origin(context, (self.id, self.turn), seconds_ago)


class _FunctionToolCall:
    """Collects what happened in one function call, before the SDK turns that into text."""

    error: BaseException | None = None
    output: object = NO_RESULT
    has_run = False

    def __init__(self, executor: Any, tool: Any, tool_call: Any) -> None:
        self._executor = executor
        self.tool = tool
        self._tool_call = tool_call

    @guarded
    def begin(self, run: _AgentRun) -> CallHandle:
        tool = self.tool
        call = run.begin(tool.qualified_name, tool, self._tool_call, self._executor.public_agent)
        call.interpret = self.interpret
        return call

    def interpret(self, ending: Ending) -> Ending | None:
        """Work out how the call ended from the SDK's result and any error that it handled."""
        result, error = ending.result, self.error or ending.error
        if error is not None:
            return Ending(result, error, verdict=self._judge(error))
        if isinstance(result, agents.FunctionToolResult):
            if isinstance(result.run_item, agents.ToolApprovalItem):
                return Ending(verdict=AWAITING_INPUT)
            return Ending(verdict=REFUSED._replace(message=str(result.output)))
        if self._waits_for_inner_agent():
            return Ending(verdict=AWAITING_INPUT)
        tool = self.tool
        if (tool.tool_input_guardrails and not self.has_run) or (
            tool.tool_output_guardrails and self.has_run and result is not self.output
        ):
            return Ending(verdict=Verdict(Outcome.DENIED, "guardrail", None, str(result)))
        if isinstance(result, agents.ToolOutputText):
            return Ending(result.text)
        is_text_block = type(result) is dict and result.keys() == {"type", "text"}
        return Ending(result["text"]) if is_text_block and result["type"] == "text" else None

    def _judge(self, error: BaseException) -> Verdict | None:
        """Return the verdict on one of the SDK's own errors, or None for any other error."""
        if isinstance(error, agents.ToolTimeoutError):
            return judge_exception(error)  # The body saw only a cancellation.
        if not isinstance(error, agents.AgentsException):
            return None
        text = str(error)
        if text.startswith("Failed to call tool") and "missing required parameters: " in text:
            fields = tuple(text.rpartition("parameters: ")[2].rstrip(".").split(", "))
            return judge_bad_arguments(error)._replace(invalid_fields=fields)
        if not text.startswith("Invalid JSON input for tool"):
            return None
        arguments = parse_arguments(self._tool_call.arguments)
        if arguments is None:
            return MALFORMED
        verdict = judge_bad_arguments(error)
        if verdict.invalid_fields or not (problems := self._schema_problems(arguments)):
            return verdict
        message, fields = validation.summary_of(problems), validation.fields_of(problems)
        return verdict._replace(message=message, invalid_fields=fields)

    def _schema_problems(self, arguments: Any) -> list[validation.FieldProblem]:
        """Check the arguments against the tool's JSON schema, to name the invalid fields.

        By default the SDK drops those details, and its pydantic model would run the user's
        validators a second time.
        """
        from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
        from referencing import Registry

        schema = self.tool.params_json_schema
        # A strict schema requires every field and allows no other, but the SDK's check does not.
        optional = {name for name, field in schema["properties"].items() if "default" in field}
        required = [name for name in schema.get("required", ()) if name not in optional]
        lenient = schema | {"required": required, "additionalProperties": True}
        errors = Draft202012Validator(lenient, registry=Registry()).iter_errors(arguments)
        return [found for error in errors for found in validation.problems_in_schema_error(error)]

    def _waits_for_inner_agent(self) -> bool:
        """Say whether the tool is an agent whose own run is paused for an approval."""
        if not getattr(self.tool, "_is_agent_tool", False):
            return False
        from agents.agent_tool_state import peek_agent_tool_run_result

        scope = self._executor.tool_state_scope_id
        inner = peek_agent_tool_run_result(self._tool_call, scope_id=scope)
        return bool(getattr(inner, "interruptions", None))


_run: ContextVar[_AgentRun | None] = ContextVar("tooltrace_openai_run", default=None)
_tool_call: ContextVar[_FunctionToolCall | None] = ContextVar("tooltrace_openai_call", default=None)


def _run_to_record() -> _AgentRun | None:
    """Return the current run, or None if its calls are not to be recorded."""
    run = _run.get()
    if _hooks.is_instrumented:
        return run or _AgentRun(None, is_explicit=False)
    return run if run is not None and run.is_explicit else None


@guarded
def _new_run(hooks: object, config: Any, conversation_id: str | None, session: Any) -> _AgentRun:
    """Return the state for a new `Runner` call, from the arguments that it was given."""
    outer = _run.get()
    given = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    return _AgentRun(
        given.get("group_id") or conversation_id or getattr(session, "session_id", None),
        isinstance(hooks, ToolTraceHooks) or (outer is not None and outer.is_explicit),
        given.get("model"),
    )


@guarded
def _record_unreached(run: _AgentRun, tool_call: Any, agent: Any, verdict: Verdict) -> None:
    """Record a call that never reached a tool."""
    name = ".".join(filter(None, [getattr(tool_call, "namespace", None), tool_call.name]))
    known = (tool for tool in agent.tools if getattr(tool, "qualified_name", None) == name)
    run.begin(name, next(known, None), tool_call, agent).end(Ending(verdict=verdict))


@guarded
def _record_unknown_name(run: _AgentRun, response: Any, error: Exception) -> None:
    """Record the call of an invented tool, if that is why the SDK raised `error`."""
    for item in response.output:
        if item.type == "function_call":
            name = ".".join(filter(None, [getattr(item, "namespace", None), item.name]))
            if str(error).startswith(f"Tool {name} not found in agent"):
                _record_unreached(run, item, run.agent, UNKNOWN._replace(message=str(error)))


@guarded
def _record_hosted(run: _AgentRun, response: Any) -> None:
    """Record the calls that the provider ran, once each even if a resumed run reads them again."""
    for asked, answer, _ in pair_calls(response.output):
        if not _recorded_hosted_calls.get((asked.id, response.response_id)):
            _recorded_hosted_calls.put((asked.id, response.response_id), bool(response.response_id))
            record_call(
                _FRAMEWORK, asked, answer, run.origin(run.agent, asked.id, seconds_ago=None)
            )


@guarded
def _record_turn(run: _AgentRun, agent: Any, history: Any) -> None:
    """Record the function tools that the coming request offers."""
    given: list[ToolDefinition] = []
    deferred: list[ToolDefinition] = []
    for tool in run.tools:
        if isinstance(tool, agents.FunctionTool):
            server = getattr(tool._tool_origin, "mcp_server_name", None)
            about = tool.qualified_name, tool.description, tool.params_json_schema, server
            (deferred if tool.defer_loading else given).append(ToolDefinition(*about))
    # A handoff is no tool, and is named only so that the SDK underneath does not record it.
    names = {tool.name for tool in (*given, *deferred)} | {
        getattr(handoff, "tool_name", None) or agents.Handoff.default_tool_name(handoff)
        for handoff in agent.handoffs
    }
    if names and is_new_turn(_FRAMEWORK, names):
        if deferred:
            given, deferred = split_loaded(given, deferred, history)
        record_offer(given, run.origin(agent, None).context, deferred=deferred)


@guarded
def _leave_out_handoffs(processed: Any) -> None:
    """Keep the model SDK's integration from recording handoffs as tool calls."""
    for handoff in processed.handoffs:
        model_requests.skip_request(handoff.tool_call.call_id)


@guarded
def _note_error(error: BaseException, function_tool: Any = None) -> None:
    """Keep an error that the SDK is about to turn into text, if it is the current tool's.

    A tool may invoke another by hand and recover from that one's error.
    """
    call = _tool_call.get()
    if call is not None and (function_tool is None or function_tool.name == call.tool.name):
        call.error = error


@_hooks.around("agents.run:AgentRunner.run")
async def _around_run(
    proceed: Proceed, hooks: object, run_config: Any, conversation_id: str | None, session: Any
) -> Any:
    with scoped_value(_run, _new_run(hooks, run_config, conversation_id, session)):
        return await proceed()


@_hooks.around("agents.run:AgentRunner.run_streamed")
def _around_streamed_run(
    proceed: Proceed, hooks: object, run_config: Any, conversation_id: str | None, session: Any
) -> Any:
    with scoped_value(_run, _new_run(hooks, run_config, conversation_id, session)):
        return proceed()


@_hooks.around(f"{_LOOP}:get_all_tools")
async def _around_listing(proceed: Proceed) -> Any:
    """Keep the tools that are enabled for the coming turn."""
    tools = await proceed()
    if (run := _run.get()) is not None:
        run.tools = tools
    return tools


@_hooks.around(f"{_LOOP}:maybe_filter_model_input")
async def _around_model_input(proceed: Proceed, agent: Any) -> Any:
    """Record the turn here, in the last step before a request, streamed or not."""
    filtered = await proceed()
    if (run := _run_to_record()) is not None:
        _record_turn(run, agent, getattr(filtered, "input", ()))
    return filtered


@_hooks.around(f"{_TURNS}:process_model_response")
def _around_reply(proceed: Proceed, agent: Any, response: Any) -> Any:
    """Count a turn, and record the reply's hosted calls and any invented name that raises."""
    if (run := _run_to_record()) is None:
        return proceed()
    run.turn += 1
    run.agent = agent
    _record_hosted(run, response)
    try:
        processed = proceed()
    except Exception as error:
        _record_unknown_name(run, response, error)
        raise
    _leave_out_handoffs(processed)
    return processed


@_hooks.around("agents.models.openai_responses:OpenAIResponsesModel._fetch_response")
async def _around_request(proceed: Proceed) -> Any:
    """Keep the model SDK's integration off hosted calls, since only the run knows their agent."""
    with scoped_value(framework_records_hosted_calls, _run_to_record() is not None):
        return await proceed()


@_hooks.around(f"{_TURNS}:_build_tool_not_found_output_items")
async def _around_unknown_names(proceed: Proceed, agent: Any, calls: Any) -> Any:
    """Record the calls of invented tools that the SDK answers without raising."""
    if (run := _run_to_record()) is not None:
        for call in calls or ():
            _record_unreached(run, getattr(call, "tool_call", None), agent, UNKNOWN)
    return await proceed()


@_hooks.around(f"{_TURNS}:function_rejection_item")
def _around_rejection(proceed: Proceed, agent: Any, tool_call: Any, rejection_message: str) -> Any:
    """Record a call whose approval was refused."""
    if (run := _run_to_record()) is not None:
        _record_unreached(run, tool_call, agent, REFUSED._replace(message=rejection_message))
    return proceed()


@_hooks.around(f"{_EXECUTION}:_FunctionToolBatchExecutor._run_single_tool")
async def _around_call(proceed: Proceed, self: Any, func_tool: Any, tool_call: Any) -> Any:
    """Record one function call, from its approval and guardrails to its result."""
    run = _run_to_record()
    call = _FunctionToolCall(self, func_tool, tool_call)
    with scoped_value(_tool_call, call):
        return await ((run and call.begin(run)) or CallHandle()).run(proceed)


@_hooks.around(f"{_EXECUTION}:_invoke_function_tool_with_metadata")
async def _around_tool(proceed: Proceed) -> Any:
    """Note that the tool's body ran, and keep its output from before any guardrail."""
    if (call := _tool_call.get()) is None:
        return await proceed()
    call.has_run = True
    result = await proceed()
    call.output = getattr(result, "output", result)
    return result


@_hooks.around(
    "agents.tool:maybe_invoke_function_tool_failure_error_function",
    f"{_EXECUTION}:maybe_invoke_function_tool_failure_error_function",
)
async def _around_failure(proceed: Proceed, function_tool: Any, error: BaseException) -> Any:
    _note_error(error, function_tool)
    return await proceed()


@_hooks.around("agents.exceptions:ToolTimeoutError.__init__")
def _around_timeout(proceed: Proceed, self: BaseException) -> None:
    """Note a timeout when its error is constructed, since by default the SDK never raises it."""
    proceed()
    _note_error(self)
