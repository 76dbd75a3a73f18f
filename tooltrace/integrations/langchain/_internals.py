"""Hooks LangChain's internals, for what its callbacks do not show.

Callbacks get neither the tool, nor its raw result, nor an exception that the tool handled, and may
get no end at all. These hooks record nothing unless a `ToolTraceHandler` sees the run.
"""

from collections.abc import Callable
from contextvars import ContextVar
from itertools import islice
from traceback import walk_tb
from typing import Any

from langchain_core.tools import base

from tooltrace._rules.outcomes import NO_RESULT
from tooltrace.integrations._patcher import Hooks, Proceed
from tooltrace.integrations._scopes import reset

_BASE = "langchain_core.tools.base"
_PARSING_METHODS = ("_to_args_and_kwargs", "_parse_input")
hooks = Hooks("langchain-core")


class Invocation:
    """One `BaseTool.run` or `arun`, from before its first callback to after its last."""

    raw_result: object = NO_RESULT
    handled_error: BaseException | None = None
    # The handler that tracks the run sets this. It is called on exit, with any exception.
    on_exit: Callable[[BaseException | None], None] | None = None

    def __init__(self, tool: base.BaseTool, config: Any, call_id: str | None) -> None:
        self.tool = tool
        self.config = config
        # Callbacks get the call's id only since langchain-core 1.1.2.
        self.call_id = call_id

    def __enter__(self) -> None:
        self._token = invocation.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Restore the context, and call `on_exit` even if the host interrupts that."""
        on_exit, self.on_exit = self.on_exit, None
        self.raw_result, self.handled_error = NO_RESULT, None
        try:
            reset(invocation, self._token)
            if on_exit is not None:
                on_exit(error)
        except BaseException as interrupt:
            if on_exit is not None:
                on_exit(interrupt)
            raise


invocation: ContextVar[Invocation | None] = ContextVar("tooltrace_invocation", default=None)


def failed_while_parsing(error: BaseException) -> bool:
    """Say whether the error is about this tool's arguments, and not from inside its body."""
    frames = islice(walk_tb(error.__traceback__), 2)
    return any(frame.f_code.co_name in _PARSING_METHODS for frame, _ in frames)


@hooks.around(f"{_BASE}:BaseTool.run")
def _around_run(proceed: Proceed, self: base.BaseTool, config: Any, tool_call_id: Any) -> Any:
    with Invocation(self, config, tool_call_id):
        return proceed()


@hooks.around(f"{_BASE}:BaseTool.arun")
async def _around_arun(
    proceed: Proceed, self: base.BaseTool, config: Any, tool_call_id: Any
) -> Any:
    with Invocation(self, config, tool_call_id):
        return await proceed()


@hooks.around(f"{_BASE}:_format_output")
def _around_result(proceed: Proceed, content: object) -> Any:
    if (current := invocation.get()) is not None:
        current.raw_result = content
    return proceed()


@hooks.around(f"{_BASE}:_handle_tool_error", f"{_BASE}:_handle_validation_error")
def _around_handled_error(proceed: Proceed, e: BaseException) -> Any:
    if (current := invocation.get()) is not None:
        current.handled_error = e
    return proceed()


hooks.rely_on(*(f"{_BASE}:BaseTool.{name}" for name in _PARSING_METHODS))
