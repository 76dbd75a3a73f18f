"""Everything that leans on LangChain's internals, for what its callbacks do not tell.

Callbacks get neither the tool, nor its raw result, nor an exception that the tool handled, and may
get no end at all. These hooks only watch: they do nothing unless one of our handlers sees the run.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from traceback import walk_tb
from typing import Any

from langchain_core.tools import base

from tooltrace._capture.judging import NO_RESULT
from tooltrace._guard import warn_once

_ORIGINAL = "__tooltrace_original__"
_PARSING_METHODS = ("_to_args_and_kwargs", "_parse_input")


class Invocation:
    """One `BaseTool.run` or `arun`, from before its first callback to after its last."""

    raw_result: object = NO_RESULT
    handled_error: BaseException | None = None
    # Set by the handler that takes the run. Called on the way out, with any exception.
    on_exit: Callable[[BaseException | None], None] | None = None

    def __init__(self, tool: base.BaseTool) -> None:
        self.tool = tool

    def __enter__(self) -> None:
        self._token = invocation.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with suppress(ValueError):  # A coroutine may be closed from another context.
            invocation.reset(self._token)
        on_exit, self.on_exit = self.on_exit, None
        self.raw_result, self.handled_error = NO_RESULT, None
        if on_exit is not None:
            on_exit(error)


invocation: ContextVar[Invocation | None] = ContextVar("tooltrace_invocation", default=None)


def failed_while_parsing(error: BaseException) -> bool:
    """Say whether the error is about this tool's arguments, and not from inside its body."""
    frames = islice(walk_tb(error.__traceback__), 2)
    return any(frame.f_code.co_name in _PARSING_METHODS for frame, _ in frames)


@functools.cache
def watch_tools() -> None:
    hooks: list[tuple[object, str, Callable[[Any], Any]]] = [
        (base.BaseTool, "run", _watch_run),
        (base.BaseTool, "arun", _watch_arun),
        (base, "_format_output", _keeping_first_argument_as("raw_result")),
        (base, "_handle_tool_error", _keeping_first_argument_as("handled_error")),
        (base, "_handle_validation_error", _keeping_first_argument_as("handled_error")),
    ]
    moved = [name for name in _PARSING_METHODS if not hasattr(base.BaseTool, name)]
    for owner, name, hook in hooks:
        found = getattr(owner, name, None)
        if found is None:
            moved.append(name)
            continue
        # After a reload, the hook from before is replaced and not wrapped.
        hooked, original = getattr(found, _ORIGINAL, (None, None))
        original = original if original and hooked is found else found
        replacement = functools.wraps(original)(hook(original))
        setattr(replacement, _ORIGINAL, (replacement, original))
        setattr(owner, name, replacement)
    if moved:
        warn_once(
            "langchain internals",
            f"this langchain-core has no {', '.join(moved)}: handled errors and bad arguments "
            "may be recorded less exactly",
        )


def _watch_run(run: Callable[..., Any]) -> Callable[..., Any]:
    def watched(self: base.BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        with Invocation(self):
            return run(self, *args, **kwargs)

    return watched


def _watch_arun(arun: Callable[..., Any]) -> Callable[..., Any]:
    async def watched(self: base.BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        with Invocation(self):
            return await arun(self, *args, **kwargs)

    return watched


def _keeping_first_argument_as(field: str) -> Callable[[Any], Any]:
    def hook(function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if args and (current := invocation.get()) is not None:
                setattr(current, field, args[0])
            return function(*args, **kwargs)

        return watched

    return hook
