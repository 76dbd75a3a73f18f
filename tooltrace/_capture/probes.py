"""Sees the attempts and cache hits inside well-known decorators.

Those libraries keep only shared totals, which are wrong under concurrency. So the tool is called
through a copy of the decorator's wrapper that shares all its state, with a probe where the
decorated function was. The user's own objects are never changed.
"""

import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from tooltrace._capture.call import Call, running
from tooltrace._guard import guarded
from tooltrace._rules.outcomes import Ending, judge_exception, judge_result

Function = Callable[..., Any]
# Called before the function. What it returns is called after it, with the result and the error.
_Observer = Callable[[Call], Callable[[object, BaseException | None], None] | None]
_RETRY_LIBRARIES = {"tenacity", "stamina"}


def with_probes(function: Function) -> Function:
    """Return a callable that behaves as `function`, and reports to the running call."""
    inner = getattr(function, "__wrapped__", None)
    if inner is None or inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        return function
    if inspect.ismethod(function):
        probed = with_probes(function.__func__)
        return functools.partial(probed, function.__self__)
    library = _library_of(function)
    if library in _RETRY_LIBRARIES:
        return _copy_wrapper(function, _add_probe(with_probes(inner), _observe_attempt)) or function
    cache_info = getattr(function, "cache_info", None)
    if callable(cache_info) and library != "tooltrace":
        return _add_probe(function, functools.partial(_observe_cache_info, cache_info))
    if library == "cachetools":
        copy = _copy_wrapper(function, _add_probe(with_probes(inner), _observe_miss))
        return _add_probe(copy, _observe_lookup) if copy else function
    return function


def _observe_attempt(call: Call) -> Callable[[object, BaseException | None], None]:
    """Count one run of a function under a retry decorator as an attempt of the call."""

    def after(result: object, error: BaseException | None) -> None:
        verdict = judge_result(result) if error is None else judge_exception(error)
        call.end_inner_attempt(Ending(result, verdict=verdict))

    call.begin_attempt()
    return after


def _observe_miss(call: Call) -> None:
    """Record a cache miss, since the function under the cache is about to run."""
    call.set_cache_hit(False)


def _observe_lookup(call: Call) -> Callable[[object, BaseException | None], None]:
    """Record a cache hit if the cache returns without `_observe_miss` having run."""

    def after(result: object, error: BaseException | None) -> None:
        if error is None and call.start.cache_hit is None:
            call.set_cache_hit(True)

    call.set_cache_hit(None)
    return after


def _observe_cache_info(
    cache_info: Function, call: Call
) -> Callable[[object, BaseException | None], None] | None:
    """Record a cache hit or miss by comparing `cache_info()` before and after the call.

    Other threads share the counters, so a hit or miss is recorded only if just one of them rose.
    """

    def after(result: object, error: BaseException | None) -> None:
        now = cache_info()
        hits, misses = now.hits - before.hits, now.misses - before.misses
        if hits > 0 and misses == 0 and error is None:
            call.set_cache_hit(True)
        elif misses > 0 and hits == 0 and call.start.cache_hit is None:
            call.set_cache_hit(False)

    before = cache_info()
    return after if hasattr(before, "hits") and hasattr(before, "misses") else None


def _add_probe(function: Function, observer: _Observer) -> Function:
    """Return a function that calls `function`, and lets `observer` see it start and end."""

    def before() -> Function:
        call = running.get()
        after = guarded(observer)(call) if call is not None else None
        return guarded(after) if after else lambda result, error: None

    def probe(*args: Any, **kwargs: Any) -> Any:
        after = before()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            after(None, error)
            raise
        after(result, None)
        return result

    async def async_probe(*args: Any, **kwargs: Any) -> Any:
        after = before()
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            after(None, error)
            raise
        after(result, None)
        return result

    chosen = async_probe if inspect.iscoroutinefunction(function) else probe
    return functools.update_wrapper(chosen, function)


def _library_of(function: Function) -> str:
    """Return the top-level package whose code `function` is, such as "tenacity"."""
    # `functools.wraps` overwrites __module__, but not where the code came from.
    home = function.__globals__.get("__name__", "") if isinstance(function, FunctionType) else None
    return str(home or type(function).__module__).partition(".")[0]


def _copy_wrapper(wrapper: Any, probe: Function) -> Function | None:
    """Copy a decorator's wrapper so that it calls `probe` in place of the decorated function.

    Returns None unless exactly one closure cell or attribute of the wrapper holds that function.
    """
    inner = wrapper.__wrapped__
    if isinstance(wrapper, FunctionType):
        cells = wrapper.__closure__ or ()
        # Cells compare by their contents, and an empty one cannot be read.
        holding = [cell for cell in cells if cell != CellType() and cell.cell_contents is inner]
        if len(holding) != 1:
            return None
        closure = tuple(CellType(probe) if cell is holding[0] else cell for cell in cells)
        function = FunctionType(wrapper.__code__, wrapper.__globals__, closure=closure)
        function.__defaults__, function.__kwdefaults__ = (
            wrapper.__defaults__,
            wrapper.__kwdefaults__,
        )
        return functools.update_wrapper(function, wrapper)
    state = getattr(wrapper, "__dict__", {})
    names = [name for name, value in state.items() if value is inner and name != "__wrapped__"]
    if len(names) != 1:
        return None
    copy: Function = object.__new__(type(wrapper))
    copy.__dict__.update(state | {names[0]: probe})
    return copy
