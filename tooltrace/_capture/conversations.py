"""Provides `conversation`, which gives a group of calls one id and shared attributes."""

import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar, cast

from tooltrace._guard import warn_once

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ConversationBlock(NamedTuple):
    """The id and attributes of the innermost open `conversation`."""

    id: str | None
    attributes: Mapping[str, object]


current_block: ContextVar[ConversationBlock | None] = ContextVar(
    "tooltrace_conversation", default=None
)


class conversation:
    """Group the calls made in this block, in this thread or task and the tasks it starts.

    Each of them also gets `attributes`. As a decorator it covers every run of a function or of a
    generator, whichever threads take its items.
    """

    def __init__(self, id: object, **attributes: object) -> None:
        self._id = None if id is None else str(id)
        self._attributes = attributes

    def __enter__(self) -> None:
        outer = self._outer = current_block.get()
        self._block = ConversationBlock(
            self._id, {**(outer.attributes if outer else {}), **self._attributes}
        )
        current_block.set(self._block)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        was_lost = current_block.get() is not self._block and kind is not GeneratorExit
        if was_lost and sys._getframe(1).f_code.co_flags & inspect.CO_GENERATOR:
            warn_once(
                "conversation",
                "a generator lost its `with conversation(...)` at a yield, as happens when a "
                "server streams it from threads: put `@conversation(id)` on the generator instead",
            )
        # Resetting a token would raise, since frameworks often leave a block in another context.
        current_block.set(self._outer)

    def __call__(self, function: _Function) -> _Function:
        """Decorate `function`, so that each of its runs is inside this conversation."""

        def new_block() -> conversation:
            return conversation(self._id, **self._attributes)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with new_block():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with new_block():
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _GeneratorInBlock(function(*args, **kwargs), new_block()))

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with new_block():
                async with aclosing(function(*args, **kwargs)) as items:
                    async for item in items:
                        yield item

        kinds = (
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isgeneratorfunction, generator),
            (inspect.isasyncgenfunction, async_generator),
        )
        wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)
        return cast(_Function, functools.update_wrapper(wrapper, function))


class _GeneratorInBlock(Generator[Any, Any, Any]):
    """Runs a generator in a context of its own, so its conversation lasts across every `yield`."""

    def __init__(self, generator: Generator[Any, Any, Any], block: conversation) -> None:
        self._generator = generator
        self._context = copy_context()
        self._context.run(block.__enter__)

    def send(self, value: Any) -> Any:
        return self._context.run(self._generator.send, value)

    def throw(self, *error: Any) -> Any:
        return self._context.run(self._generator.throw, *error)
