"""Records an awaited call, for the frameworks that let us stand around one."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from tooltrace._guard import guarded
from tooltrace._rules.outcomes import NO_RESULT, Verdict
from tooltrace.integrations._calls import Handle

_Value = TypeVar("_Value")

# Stands for the function of a tool that runs elsewhere. An MCP client's call joins such a tool's.
REMOTE = object()
# The MCP servers whose calls an agent's integration records itself, each with its tools by name.
hosted: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()


class Ending(NamedTuple):
    """How a call ended. With no verdict, the recorder's rules judge the result or the error."""

    result: Any = NO_RESULT
    error: BaseException | None = None
    verdict: Verdict | None = None
    # The framework has marked the result as a failure.
    is_flagged: bool = False


# For an inner layer that leaves the judgement to the outer one.
NO_NEWS = Ending()
# Maps a framework's own signals. None leaves the ending as it is.
Interpret = Callable[[Ending], Ending | None]


async def observe(
    layer: Handle | None, run: Callable[[], Awaitable[_Value]], interpret: Interpret
) -> _Value:
    """Await `run()` as the layer's call, and pass on whatever it returns or raises."""
    if layer is None:
        return await run()
    layer.enter()
    try:
        result = await run()
    except BaseException as error:
        end(layer, Ending(error=error), interpret)
        raise
    finally:
        layer.leave()
    end(layer, Ending(result), interpret)
    return result


def end(layer: Handle, ending: Ending, interpret: Interpret | None = None) -> None:
    if interpret is not None:
        ending = guarded(interpret)(ending) or ending
    if ending is not NO_NEWS:
        layer.settle(ending.result, ending.error, ending.is_flagged, ending.verdict)
    layer.end()


async def stepping(
    events: AsyncGenerator[_Value, None],
    around: Callable[[], AbstractContextManager[object]],
    see: Callable[[_Value], object],
    close: Callable[[BaseException | None], object] | None,
) -> AsyncIterator[_Value]:
    """Pass a generator's events on. `around` covers its own code alone, and not its reader's."""
    failure = None
    try:
        while True:
            with around():
                try:
                    event = await anext(events)
                except StopAsyncIteration:
                    return
            see(event)
            yield event
    except BaseException as error:
        failure = error
        with around():
            await events.aclose()
        raise
    finally:
        if close is not None:
            close(failure)


@contextmanager
def setting(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # A coroutine may be closed from another context.
            variable.reset(token)
