"""Wraps generator tools, whose call lasts as long as the iteration."""

import dis
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from types import GeneratorType
from typing import Any

from tooltrace._capture.handle import CallHandle
from tooltrace._guard import report_internal
from tooltrace._rules.masking import result_text
from tooltrace._rules.outcomes import Ending, Excerpt, unwrap

_HEAD_CHARS = 8192
# Begins the call with the wrapper's arguments. Returns its handle and the generator's factory.
Begin = Callable[[tuple[object, ...], dict[str, object]], tuple[CallHandle, Callable[[], Any]]]


class _Iteration:
    """Collects a generator's output, and as a `with` block makes its call current for one step.

    The call must not be current between steps, while the consumer's code runs.
    """

    def __init__(self, call: CallHandle) -> None:
        self._call = call
        self._span_at_yield: Any = None
        self._last_item: object = None
        self._head = ""
        self._chars = 0

    def __enter__(self) -> None:
        self._call.enter(self._span_at_yield)

    def __exit__(self, *_: object) -> None:
        # A span that the body keeps open across a yield is current again when it resumes.
        if self._call.is_outermost:
            self._span_at_yield = self._call.current_span()
        self._call.leave()

    def add_item(self, item: object) -> None:
        """Add a yielded item to the output's length and to its preview."""
        try:
            self._last_item, content = item, unwrap(item).content
            self._chars += len(result_text(content))
            if self._call.is_outermost and (room := _HEAD_CHARS - len(self._head)) > 0:
                self._head += self._call.text_of(content)[:room]
        except Exception as fault:
            report_internal(fault)

    def end_call(self) -> None:
        """End the call. The last item decides its outcome, and all the items are its output."""
        self._call.end(Ending(self._last_item, excerpt=Excerpt(self._head, self._chars)))


def is_unstarted(generator: Any) -> bool:
    """Say whether a generator has not started to run yet."""
    frame = generator.gi_frame if isinstance(generator, GeneratorType) else generator.ag_frame
    if frame is None:
        return False
    steps = frame.f_code.co_code[::2]
    return frame.f_lasti <= 2 * (steps.index(dis.opmap["RETURN_GENERATOR"]) + 1)


def _start_without_hooks(generator: AsyncGenerator[Any, Any], value: None) -> Any:
    """Start an async generator without registering it with the event loop.

    Otherwise both the loop and the wrapper would close it, at the same time.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(value)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def wrap_sync(begin: Begin) -> Callable[..., Any]:
    """Return a generator function that records the iteration, and forwards `send` and `throw`."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, make = begin(args, kwargs)
        try:
            iteration = _Iteration(call)
            generator = make()
            step, value = generator.send, None
            while True:
                try:
                    with iteration:
                        item = step(value)
                except StopIteration as stop:
                    result = stop.value
                    break
                iteration.add_item(item)
                try:
                    step, value = generator.send, (yield item)
                except GeneratorExit:
                    with iteration:
                        generator.close()
                    raise
                except BaseException as thrown:
                    step, value = generator.throw, thrown
            iteration.end_call()
        except BaseException as error:
            try:
                call.end(Ending(error=error))
            finally:
                call.abandon(error)
            raise
        return result

    return wrapper


def wrap_async(begin: Begin) -> Callable[..., Any]:
    """Return an async generator function that records the iteration, as `wrap_sync` does."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, make = begin(args, kwargs)
        try:
            iteration = _Iteration(call)
            generator = make()
            step, value = partial(_start_without_hooks, generator), None
            while True:
                try:
                    with iteration:
                        item = await step(value)
                except StopAsyncIteration:
                    break
                iteration.add_item(item)
                try:
                    step, value = generator.asend, (yield item)
                except GeneratorExit:
                    with iteration:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    step, value = generator.athrow, thrown
            iteration.end_call()
        except BaseException as error:
            try:
                call.end(Ending(error=error))
            finally:
                call.abandon(error)
            raise

    return wrapper
