"""Records the tool calls of LlamaIndex's agents, alone or in an `AgentWorkflow`.

LlamaIndex's span handlers are not told of a cancellation or of a wait for a person, so this hooks
the step that calls a tool.
"""

from contextvars import ContextVar
from typing import Any

from llama_index.core.instrumentation.dispatcher import active_instrument_tags

from tooltrace._capture.offers import record_offer
from tooltrace._guard import guarded, report_internal
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.outcomes import Ending
from tooltrace._rules.outcomes.verdict import AWAITING_INPUT, UNKNOWN
from tooltrace._rules.records import CallContext
from tooltrace.integrations._agents.requested_call import FoundTool, RequestedCall
from tooltrace.integrations._definitions import function_of, schema_of
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

_AGENTS = (
    "llama_index.core.agent.workflow.base_agent:BaseWorkflowAgent",
    "llama_index.core.agent.workflow.multi_agent_workflow:AgentWorkflow",
)
_hooks = Hooks("llama-index-core", used_by="llama_index.core.workflow:Workflow.run")
_request: ContextVar[RequestedCall | None] = ContextVar("tooltrace_llama_index_call", default=None)


def _context_of(agent: Any, memory: object, call_id: str | None = None) -> CallContext:
    return CallContext(
        tool_call_id=call_id or None,
        conversation_id=getattr(memory, "session_id", None),
        run_id=active_instrument_tags.get().get("llamaindex.run_id"),
        agent=agent.name,
        # The LLM's `metadata` has it too, but some ask their server for that.
        model=getattr(agent.llm, "model", None) or getattr(agent.llm, "model_name", None),
    )


async def _new_call(agent: Any, ctx: Any, event: Any) -> RequestedCall:
    """Return the call for a `ToolCall` event. `agent` is an agent, or a workflow of several."""
    if hasattr(agent, "root_agent"):
        agent = agent.agents[await ctx.store.get("current_agent_name")]
    context = _context_of(agent, await ctx.store.get("memory", default=None), event.tool_id)
    turn = context.run_id, await ctx.store.get("num_iterations", default=None)
    return RequestedCall(
        "llama_index", event.tool_name, event.tool_kwargs, context, turn, _interpret
    )


@guarded
def _found_tool(tool: Any) -> FoundTool:
    """Return a LlamaIndex tool's function, description and schema."""
    function, about = function_of(tool, "_real_fn", "acall"), tool.metadata
    return FoundTool(function, about.description, schema_of(about.fn_schema))


def _interpret(ending: Ending) -> Ending | None:
    """Unwrap a `ToolOutput`, and treat a wait for an event as a pause."""
    if ending.error is not None:
        waits = type(ending.error).__name__ == "WaitingForEvent"
        return Ending(verdict=AWAITING_INPUT) if waits else None
    if ending.verdict is not None:
        return None
    output = ending.result
    # Prefer the structure to its `str`, in which a secret is harder to find by its key.
    result = output.raw_output if type(output.raw_output) in (dict, list) else output.content
    return Ending(result, output.exception, is_error=output.is_error)


@guarded
def _finish(request: RequestedCall, output: Any) -> None:
    """End the call with the step's `ToolOutput`, which is all that shows an invented name."""
    is_unknown = output.is_error and output.content.startswith(f"Tool {request.name} not found")
    request.finish(Ending(verdict=UNKNOWN) if is_unknown else Ending(output), output.content)


@_hooks.around(*(f"{agent}.call_tool" for agent in _AGENTS))
async def _around_step(proceed: Proceed, self: Any, ctx: Any, ev: Any) -> Any:
    """Record the call that one step carries out, whether or not it reaches a tool."""
    request = None
    try:
        request = await _new_call(self, ctx, ev) if _hooks.is_instrumented else None
    except Exception as fault:
        report_internal(fault)
    with scoped_value(_request, request):
        if request is None:
            return await proceed()
        try:
            result = await proceed()
        except BaseException as error:
            request.finish(Ending(error=error))
            raise
    _finish(request, getattr(result, "tool_output", None))
    return result


@_hooks.around(*(f"{agent}._call_tool" for agent in _AGENTS))
async def _around_tool(proceed: Proceed, tool: Any) -> Any:
    """Start the step's call now that its tool is known, and record the tool's run."""
    if (request := _request.get()) is None:
        return await proceed()
    request.ensure_started(_found_tool(tool))
    with scoped_value(_request, None):
        return await request.run_attempt(proceed)


@_hooks.around(
    "llama_index.core.agent.workflow.function_agent:FunctionAgent.take_step",
    "llama_index.core.agent.workflow.react_agent:ReActAgent.take_step",
)
async def _around_request(proceed: Proceed, self: Any, tools: Any, memory: Any) -> Any:
    if _hooks.is_instrumented:
        _record_turn(self, tools, memory)
    return await proceed()


@guarded
def _record_turn(agent: Any, tools: Any, memory: object) -> None:
    """Record the tools that a request to the model offers."""
    about = [tool.metadata for tool in tools]
    given = [ToolDefinition(a.name, a.description, schema_of(a.fn_schema)) for a in about]
    record_offer(given, _context_of(agent, memory), layer="llama_index")
