"""Wraps generator tools, whose call lasts as long as the iteration."""

import dis
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from types import GeneratorType
from typing import Any

from tooltrace._capture.handle import Handle
from tooltrace._guard import report_internal
from tooltrace._rules.masking import result_text
from tooltrace._rules.outcomes import result_content

_HEAD_CHARS = 8192
_Failed = Callable[[Handle, BaseException], None]
# Given the arguments: the call, what ends it with an exception, and what makes its generator.
Begin = Callable[[tuple[object, ...], dict[str, object]], tuple[Handle, _Failed, Callable[[], Any]]]


class _Iteration:
    """Is the current call only while the generator runs, never while its consumer does."""

    def __init__(self, layer: Handle) -> None:
        self._layer, self._call = layer, layer.call if layer.is_outermost else None
        self._span_at_yield: Any = None
        self._last_item: object = None
        self._head = ""
        self._chars = 0

    def __enter__(self) -> None:
        self._layer.enter()
        if self._call and self._call.spans and self._span_at_yield is not None:
            self._call.spans.make_current(self._span_at_yield)

    def __exit__(self, *_: object) -> None:
        # A span that the body keeps open across a yield is current again when it resumes.
        if self._call and self._call.spans:
            self._span_at_yield = self._call.spans.current()
        self._layer.leave()

    def yielded(self, item: object) -> None:
        try:
            self._last_item, content = item, result_content(item)
            self._chars += len(result_text(content))
            if self._call is not None and (room := _HEAD_CHARS - len(self._head)) > 0:
                self._head += self._call.builder.text_of(content)[:room]
        except Exception as fault:
            report_internal(fault)

    def completed(self) -> None:
        """The last item decides the outcome, and all of them together are the output."""
        self._layer.settle(self._last_item)
        try:
            if self._call is not None:
                self._call.builder.take_head(self._head, self._chars)
        except Exception as fault:
            report_internal(fault)
        self._layer.end()


def is_fresh(generator: Any) -> bool:
    frame = generator.gi_frame if isinstance(generator, GeneratorType) else generator.ag_frame
    if frame is None:
        return False
    steps = frame.f_code.co_code[::2]
    return frame.f_lasti <= 2 * (steps.index(dis.opmap["RETURN_GENERATOR"]) + 1)


def _first_step(generator: AsyncGenerator[Any, Any], value: None) -> Any:
    """Hide the generator from the event loop, or both it and our wrapper would close it at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(value)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def wrap_sync(begin: Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        layer, failed, make = begin(args, kwargs)
        try:
            iteration = _Iteration(layer)
            generator = make()
            step, value = generator.send, None
            while True:
                try:
                    with iteration:
                        item = step(value)
                except StopIteration as stop:
                    result = stop.value
                    break
                iteration.yielded(item)
                try:
                    step, value = generator.send, (yield item)
                except GeneratorExit:
                    with iteration:
                        generator.close()
                    raise
                except BaseException as thrown:
                    step, value = generator.throw, thrown
            iteration.completed()
        except BaseException as error:
            try:
                failed(layer, error)
            finally:
                layer.abandon(error)
            raise
        return result

    return wrapper


def wrap_async(begin: Begin) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        layer, failed, make = begin(args, kwargs)
        try:
            iteration = _Iteration(layer)
            generator = make()
            step, value = partial(_first_step, generator), None
            while True:
                try:
                    with iteration:
                        item = await step(value)
                except StopAsyncIteration:
                    break
                iteration.yielded(item)
                try:
                    step, value = generator.asend, (yield item)
                except GeneratorExit:
                    with iteration:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    step, value = generator.athrow, thrown
            iteration.completed()
        except BaseException as error:
            try:
                failed(layer, error)
            finally:
                layer.abandon(error)
            raise

    return wrapper
