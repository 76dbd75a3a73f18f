"""Anthropic's tool runner, which runs the tools itself, so that they can be timed."""

from contextvars import ContextVar
from typing import Any

from tooltrace._guard import guarded
from tooltrace._model.record import Outcome
from tooltrace._rules.messages.parts import content_of
from tooltrace.integrations._calls import NO_ORIGIN, Handle, on_tool_span, start_call
from tooltrace.integrations._observing import setting
from tooltrace.integrations._patcher import Hooks, Proceed

_RUNNER = "anthropic.lib.tools._beta_runner"
_BAD_ARGUMENTS = "Invalid arguments for function "
_hooks = Hooks("anthropic", used_by="anthropic.resources.beta.messages:Messages.tool_runner")
_call: ContextVar[Handle | None] = ContextVar("tooltrace_anthropic_call", default=None)


@guarded
def _begin(tool: Any, tool_use: Any) -> Handle | None:
    if not _hooks.everywhere:
        return None
    return start_call(
        tool_use.name,
        tool_use.input,
        tool_call_id=tool_use.id,
        description=getattr(tool, "description", None),
        schema=getattr(tool, "input_schema", None),
        function=getattr(tool, "func", tool.call),
        _origin=on_tool_span(NO_ORIGIN._replace(framework="anthropic"), tool_use.name),
    )


@guarded
def _returned(call: Handle, block: Any) -> None:
    call.returned(content_of(block.get("content")), bool(block.get("is_error")))


@guarded
def _raised(call: Handle, error: BaseException) -> None:
    """The runner rewords every validation error, and lists the problems only of the arguments."""
    said = error.args[0] if type(error) is ValueError and error.args else None
    if not (isinstance(said, str) and said.startswith(_BAD_ARGUMENTS) and error.__cause__):
        call.raised(error)
    elif ": " in said:
        call.rejected(Outcome.INVALID_ARGS, error.__cause__)
    else:
        call.raised(error.__cause__)


@_hooks.around(f"{_RUNNER}:BaseSyncToolRunner._run_tool")
def _around_tool(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    with _begin(tool, tool_use) or Handle(None) as call, setting(_call, call):
        _returned(call, block := proceed())
        return block


@_hooks.around(f"{_RUNNER}:BaseAsyncToolRunner._run_tool")
async def _around_async_tool(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    with _begin(tool, tool_use) or Handle(None) as call, setting(_call, call):
        _returned(call, block := await proceed())
        return block


@_hooks.around(f"{_RUNNER}:tool_error_content")
def _around_failure(proceed: Proceed, exc: BaseException) -> Any:
    if (call := _call.get()) is not None:
        _raised(call, exc)
    return proceed()
