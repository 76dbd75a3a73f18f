"""Records the calls of Anthropic's tool runner, which runs the tools and so lets them be timed."""

from contextvars import ContextVar
from typing import Any

from tooltrace._capture.handle import CallHandle, with_framework_span
from tooltrace._capture.origin import Origin
from tooltrace._guard import guarded
from tooltrace._rules.messages.parts import content_of
from tooltrace._rules.outcomes import Ending, judge_bad_arguments
from tooltrace._rules.records import CallContext
from tooltrace.integrations._definitions import describe
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import scoped_value

_RUNNER = "anthropic.lib.tools._beta_runner"
_BAD_ARGUMENTS = "Invalid arguments for function "
_hooks = Hooks("anthropic", used_by="anthropic.resources.beta.messages:Messages.tool_runner")
_call: ContextVar[CallHandle | None] = ContextVar("tooltrace_anthropic_call", default=None)


@guarded
def _begin(tool: Any, tool_use: Any) -> CallHandle | None:
    """Begin the call for a `tool_use` block, or return None if not instrumented."""
    if not _hooks.is_instrumented:
        return None
    description, schema = getattr(tool, "description", None), getattr(tool, "input_schema", None)
    found = describe(
        "anthropic", tool_use.name, description, schema, getattr(tool, "func", tool.call)
    )
    origin = with_framework_span(Origin(CallContext(tool_call_id=tool_use.id)), tool_use.name)
    return CallHandle().begin(found, tool_use.input, origin)


@guarded
def _record_result(call: CallHandle, block: Any) -> None:
    """End the attempt with the `tool_result` block that the runner made for the model."""
    # After a failure, the block is only the text that the runner made of that failure.
    failure = call.verdict if call.has_outcome else None
    content, is_error = content_of(block.get("content")), bool(block.get("is_error"))
    call.end_attempt(Ending(content, None, is_error, failure))


@guarded
def _record_error(call: CallHandle, error: BaseException) -> None:
    """End the attempt with the exception that the runner caught.

    The runner rewords every validation error as "Invalid arguments", also one from the tool's body.
    It lists the problems after a colon only if the arguments really were at fault.
    """
    message = error.args[0] if type(error) is ValueError and error.args else None
    if not (isinstance(message, str) and message.startswith(_BAD_ARGUMENTS) and error.__cause__):
        call.end_attempt(Ending(error=error))
    elif ": " in message:
        call.end_attempt(Ending(verdict=judge_bad_arguments(error.__cause__)))
    else:
        call.end_attempt(Ending(error=error.__cause__))


@_hooks.around(f"{_RUNNER}:BaseSyncToolRunner._run_tool")
def _around_tool(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    with _begin(tool, tool_use) or CallHandle() as call, scoped_value(_call, call):
        _record_result(call, block := proceed())
        return block


@_hooks.around(f"{_RUNNER}:BaseAsyncToolRunner._run_tool")
async def _around_async_tool(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    with _begin(tool, tool_use) or CallHandle() as call, scoped_value(_call, call):
        _record_result(call, block := await proceed())
        return block


@_hooks.around(f"{_RUNNER}:tool_error_content")
def _around_failure(proceed: Proceed, exc: BaseException) -> Any:
    if (call := _call.get()) is not None:
        _record_error(call, exc)
    return proceed()
