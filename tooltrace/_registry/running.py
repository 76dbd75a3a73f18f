"""Runs a sync or async function or generator to its end, from sync or async code."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def call_blocking(function: Callable[[], object]) -> object:
    """Call a function and return its final result. Async work gets an event loop of its own."""
    result = _call_and_drain(function)
    if not inspect.isawaitable(result) and not inspect.isasyncgen(result):
        return result
    if asyncio._get_running_loop() is None:
        return _run_in_new_loop(result)
    # This thread's loop is blocked by the caller, and a thread cannot run two.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, _run_in_new_loop, result).result()


async def call_awaiting(function: Callable[[], object], *, is_async: bool) -> object:
    """Call a function and return its final result. Sync work gets a thread, to free the loop."""
    return await _await_result(
        function() if is_async else await asyncio.to_thread(_call_in_worker, function)
    )


def is_async(function: object) -> bool:
    """Say whether a function or callable object is a coroutine or an async generator."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def _call_and_drain(function: Callable[[], object]) -> object:
    """Call a function. If it returns a generator, return the list of its items."""
    result = function()
    return list(result) if inspect.isgenerator(result) else result


def _call_in_worker(function: Callable[[], object]) -> object:
    """Call and drain a function in a worker thread, whose future cannot take `StopIteration`."""
    try:
        return _call_and_drain(function)
    except StopIteration as error:
        # A future cannot hold this one, and would never be done.
        raise RuntimeError("the function raised StopIteration") from error


async def _await_result(result: Any) -> object:
    """Await a result if it is awaitable, or list the items of an async generator."""
    if isinstance(result, AsyncGenerator):
        return [item async for item in result]
    return await result if inspect.isawaitable(result) else result


def _run_in_new_loop(pending: object) -> object:
    # With a factory, the thread's own default loop is left as it was.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(_await_result(pending))
