"""Records CrewAI's tool calls, whether native or written as text actions.

CrewAI's global hooks get only text and miss a call that cannot be parsed, and its event handlers
run later, on other threads. So this hooks the functions that carry out a call.
"""

import re
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from crewai.execution import get_execution_uuid
from crewai.utilities.agent_utils import extract_tool_call_info
from crewai.utilities.string_utils import sanitize_tool_name

from tooltrace._capture.offers import record_offer
from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.masking import parse_arguments
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.outcomes import NO_RESULT, Ending, Verdict, judge_bad_arguments
from tooltrace._rules.outcomes.verdict import MALFORMED, REFUSED, RETURNED_ERROR, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._agents.requested_call import FoundTool, RequestedCall
from tooltrace.integrations._definitions import function_of, schema_of
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

_BAD_ARGUMENTS = re.compile(r"(?:Tool '.*' a|A)rguments validation failed")
_REFUSAL = re.compile(r"Tool execution blocked|Tool '.*' has reached its|I tried reusing the same")
# Within 1.15 the executor left `experimental`, and the one that it had replaced was removed.
_OLD_EXECUTOR = "crewai.agents.crew_agent_executor"
_HAS_OLD_EXECUTOR = (
    _OLD_EXECUTOR in sys.modules and "crewai.agents.agent_executor" not in sys.modules
)
_EXECUTOR = f"crewai.{'experimental' if _HAS_OLD_EXECUTOR else 'agents'}.agent_executor"
_ACTION_MODULES = [_EXECUTOR, "crewai.agents.step_executor", "crewai.lite_agent"]
_hooks = Hooks("crewai", used_by="crewai:Agent.__init__")


class _CrewAICall(RequestedCall):
    """The call for `asked`, which is a native tool call or an action parsed from text."""

    def __init__(self, asked: Any, tools: Iterable[Any], agent: Any, turn: object) -> None:
        if hasattr(asked, "tool_input"):
            call_id, name, arguments = None, sanitize_tool_name(asked.tool), asked.tool_input
        else:
            call_id, name, arguments = extract_tool_call_info(asked) or (None, "", None)
        self._tools = {sanitize_tool_name(tool.name): tool for tool in tools}
        self.was_cached = False
        run_id = get_execution_uuid()
        context = CallContext(
            tool_call_id=call_id,
            run_id=run_id,
            agent=getattr(agent, "role", None),
            model=getattr(getattr(agent, "llm", None), "model", None),
        )
        super().__init__("crewai", name, arguments, context, turn and (run_id, turn), _interpret)

    @guarded
    def start_for_tool(self, tool: Any) -> None:
        """Start the call, now that CrewAI has picked its tool."""
        if self.name not in self._tools:  # For an action, CrewAI takes a name that is close.
            self.name = next((n for n, t in self._tools.items() if t.name == tool.name), self.name)
        tool = getattr(tool, "_original_tool", None) or tool
        function = function_of(tool, "func", "_run")
        self.ensure_started(FoundTool(function, tool.description, schema_of(tool.args_schema)))

    @guarded
    def on_answer(self, answer: Any, error: BaseException | None = None) -> None:
        """End the call with CrewAI's answer. If the tool did not run, work out why."""
        text = answer["result"] if type(answer) is dict else getattr(answer, "result", NO_RESULT)
        ending = Ending(text, error)
        if (tool := self._tools.get(self.name)) is not None:
            self.start_for_tool(tool)
        if self.has_run or self.was_cached:
            self.ensure_started()
            self.record_cache_lookup(was_hit=not self.has_run)
        elif tool is None:
            ending = Ending(verdict=UNKNOWN)
        elif _REFUSAL.match(str(text)):
            ending = Ending(verdict=REFUSED._replace(message=str(text)))
        elif parse_arguments(self.arguments) is None:
            ending = Ending(verdict=MALFORMED)
        self.finish(ending, text)


def _interpret(ending: Ending) -> Ending | None:
    """Map CrewAI's validation errors and its `ToolFailure` results to verdicts."""
    result, error = ending.result, ending.error
    if type(error) is ValueError and _BAD_ARGUMENTS.match(str(error)):
        return Ending(verdict=judge_bad_arguments(error.__cause__ or error))
    if type(result).__name__ != "ToolFailure":
        return None
    if result.reason == "usage_limit":
        return Ending(verdict=REFUSED._replace(message=result.message))
    kind = Outcome.INVALID_ARGS if result.reason == "invalid_input" else Outcome.ERROR
    verdict = Verdict(kind, "error_flag", result.code or RETURNED_ERROR, result.message)
    return Ending(result.message, verdict=verdict)


_call: ContextVar[_CrewAICall | None] = ContextVar("tooltrace_crewai_call", default=None)


def _record_call(proceed: Proceed, asked: Any, tools: Any, agent: Any, turn: object = None) -> Any:
    """Run `proceed()`, which carries out the model's request `asked`, and record that call."""
    call = guarded(_CrewAICall)(asked, tools or (), agent, turn) if _hooks.is_instrumented else None
    if call is None:
        return proceed()
    try:
        with scoped_value(_call, call):
            answer = proceed()
    except BaseException as error:
        call.on_answer(None, error)
        raise
    call.on_answer(answer)
    return answer


@_hooks.around(f"{_EXECUTOR}:AgentExecutor._execute_single_native_tool_call")
def _around_native_call(proceed: Proceed, self: Any, tool_call: Any) -> Any:
    tools, agent = getattr(self, "original_tools", None), getattr(self, "agent", None)
    return _record_call(
        proceed, tool_call, tools, agent, (id(self), getattr(self, "iterations", 0))
    )


@_hooks.around("crewai.agents.step_executor:execute_single_native_tool_call")
def _around_planned_call(proceed: Proceed, tool_call: Any, original_tools: Any, agent: Any) -> Any:
    return _record_call(proceed, tool_call, original_tools, agent)


if _HAS_OLD_EXECUTOR:
    _ACTION_MODULES.append(_OLD_EXECUTOR)

    @_hooks.around(f"{_OLD_EXECUTOR}:CrewAgentExecutor._execute_single_native_tool_call")
    def _around_old_executor_call(
        proceed: Proceed, self: Any, call_id: str, func_name: str, func_args: object
    ) -> Any:
        asked = {"id": call_id, "function": {"name": func_name, "arguments": func_args}}
        return _around_native_call(proceed, self, asked)


@_hooks.around(*(f"{module}:execute_tool_and_check_finality" for module in _ACTION_MODULES))
def _around_action(proceed: Proceed, agent_action: Any, tools: Any, agent: Any) -> Any:
    return _record_call(proceed, agent_action, tools, agent)


@_hooks.around(
    "crewai.tools.base_tool:BaseTool.run",
    "crewai.tools.base_tool:Tool.run",
    "crewai.tools.structured_tool:CrewStructuredTool.invoke",
)
def _around_tool(proceed: Proceed, self: Any) -> Any:
    """Record one run of the tool as an attempt of the current call."""
    if (call := _call.get()) is None:
        return proceed()
    call.start_for_tool(self)
    call.begin_attempt()
    with scoped_value(_call, None), call.as_current():
        result = proceed()
    call.end_attempt(Ending(result))
    return result


@_hooks.around("crewai.agents.cache.cache_handler:CacheHandler.read")
def _around_cache(proceed: Proceed) -> Any:
    """Note on the current call that CrewAI's cache had its answer."""
    found = proceed()
    if found is not None and (call := _call.get()) is not None:
        call.was_cached = True
    return found


@_hooks.around(f"{_EXECUTOR}:get_llm_response", "crewai.lite_agent:get_llm_response")
def _around_request(
    proceed: Proceed, llm: Any, tools: Any, from_agent: Any, executor_context: Any
) -> Any:
    """Record the tools that a request to the model offers."""
    if _hooks.is_instrumented:
        _record_turn(llm, tools, from_agent, executor_context)
    return proceed()


@guarded
def _record_turn(llm: Any, native: Any, agent: Any, executor: Any) -> None:
    """Record the tools that a request offers.

    A model without native tool calls is shown the executor's tools in its prompt.
    """
    tools = () if native else getattr(executor, "tools", None) or ()
    originals = (getattr(tool, "_original_tool", None) or tool for tool in tools)
    given = read_definitions(native or ())[0] + [
        ToolDefinition(sanitize_tool_name(tool.name), tool.description, schema_of(tool.args_schema))
        for tool in originals
    ]
    context = CallContext(
        run_id=get_execution_uuid(),
        agent=getattr(agent, "role", None),
        model=getattr(llm, "model", None),
    )
    record_offer(given, context, layer="crewai")
