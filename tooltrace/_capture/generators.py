"""Wraps generator tools, whose call lasts as long as the iteration."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Generator
from functools import partial
from typing import TYPE_CHECKING, Any

from tooltrace._capture.call import Call, Entered
from tooltrace._capture.content import Output, result_text
from tooltrace._capture.decorators import Function
from tooltrace._capture.judging import judge_attempt
from tooltrace._capture.outcomes import result_content
from tooltrace._capture.recorder import Layer
from tooltrace._guard import report_internal

if TYPE_CHECKING:
    from tooltrace._capture.wrappers import Traced

_HEAD_CHARS = 8192


class _Iteration:
    """Is the current call only while the generator runs, never while its consumer does."""

    def __init__(
        self,
        traced: Traced,
        call: Layer | None,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> None:
        self._traced, self._call, self._args, self._kwargs = traced, call, args, kwargs
        self._entered: Entered | None = None
        self._span_at_yield: Any = None
        self._last_item: object = None
        self._head = ""
        self._chars = 0

    def __enter__(self) -> None:
        if (call := self._call) is not None:
            self._entered = call.enter()
            if isinstance(call, Call) and call.spans and self._span_at_yield is not None:
                call.spans.make_current(self._span_at_yield)

    def __exit__(self, *_: object) -> None:
        if (call := self._call) is not None and self._entered is not None:
            # A span that the body keeps open across a yield is current again when it resumes.
            if isinstance(call, Call) and call.spans:
                self._span_at_yield = call.spans.current()
            call.leave(self._entered)

    def yielded(self, item: object) -> None:
        try:
            text = result_text(result_content(item))
            self._last_item = item
            self._chars += len(text)
            self._head += text[: _HEAD_CHARS - len(self._head)]
        except Exception as fault:
            report_internal(fault)

    def failed(self, error: BaseException) -> None:
        if self._call is not None:
            self._traced.end_with_error(self._call, error, self._args, self._kwargs)

    def completed(self) -> None:
        """The last item decides the outcome, and all of them together are the output."""
        call = self._call
        if isinstance(call, Call):
            try:
                verdict = judge_attempt(call, self._last_item, None, False)
                call.end_attempt(self._head, verdict=verdict)
                if call.output is not None and self._chars > len(self._head):
                    call.output = Output(self._chars, call.output.preview, None)
            except Exception as fault:
                report_internal(fault)
        elif call is not None:
            call.end_attempt(self._last_item)
        if call is not None:
            call.finish()


def _first_step(generator: AsyncGenerator[Any, Any], value: None) -> Any:
    """Hide the generator from the event loop, or both it and our wrapper would close it at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(value)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def wrap_sync(traced: Traced, begun: Layer | None = None, made: Any = None) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        iteration = _Iteration(traced, begun or traced.begin(args, kwargs), args, kwargs)
        try:
            generator = made or traced.function(*args, **kwargs)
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
        except BaseException as error:
            iteration.failed(error)
            raise
        iteration.completed()
        return result

    return wrapper


def wrap_async(traced: Traced, begun: Layer | None = None, made: Any = None) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        iteration = _Iteration(traced, begun or traced.begin(args, kwargs), args, kwargs)
        try:
            generator = made or traced.function(*args, **kwargs)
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
        except BaseException as error:
            iteration.failed(error)
            raise
        iteration.completed()

    return wrapper
