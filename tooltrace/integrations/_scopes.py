"""Keeps a context variable or a call current for just the code that it belongs to."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, Token
from typing import TypeVar

_Value = TypeVar("_Value")


async def observe_events(
    events: AsyncGenerator[_Value, None],
    around: Callable[[], AbstractContextManager[object]],
    on_event: Callable[[_Value], object],
    on_close: Callable[[BaseException | None], object] | None,
) -> AsyncIterator[_Value]:
    """Yield the events of an async generator, and show each to `on_event` first.

    The block that `around` returns is entered for each step of the generator, so it does not cover
    the consumer's code. `on_close` gets the exception that ended the iteration, or None.
    """
    failure = None
    try:
        while True:
            with around():
                try:
                    event = await anext(events)
                except StopAsyncIteration:
                    return
            on_event(event)
            yield event
    except BaseException as error:
        failure = error
        with around():
            await events.aclose()
        raise
    finally:
        if on_close is not None:
            on_close(failure)


@contextmanager
def scoped_value(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    """Give `variable` this value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        reset(variable, token)


def reset(variable: ContextVar[_Value], token: Token[_Value]) -> None:
    """Undo a `set`, unless a coroutine is being closed from another context than it ran in."""
    try:
        variable.reset(token)
    except ValueError:
        return
