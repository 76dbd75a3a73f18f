"""Wraps a function of any kind so that its calls are recorded, and nothing else changes."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from tooltrace._capture import generators, runtime
from tooltrace._capture.handle import CallHandle
from tooltrace._capture.origin import Origin
from tooltrace._capture.probes import Function, with_probes
from tooltrace._config.options import Options
from tooltrace._config.tools import MARK, Tool
from tooltrace._cpython import is_unshared
from tooltrace._guard import guarded, report_internal
from tooltrace._rules.outcomes import Ending
from tooltrace._rules.parameters import Parameters, body_of, name_of

# Asks the frameworks in the program where a call of this tool, with these arguments, comes from.
Locate = Callable[[Tool, Mapping[str, object]], Origin]
_Args = tuple[object, ...]
_Kwargs = dict[str, object]
# Cache decorators add these methods, which the wrapper must keep.
_CACHE_CONTROLS = ("cache_clear", "cache_info", "cache_parameters", "cache_invalidate")
_GENERATOR_WRAPPERS: dict[type, Callable[[generators.Begin], Function]] = {
    GeneratorType: generators.wrap_sync,
    AsyncGeneratorType: generators.wrap_async,
}
# The special methods that a proxy forwards.
_PROTOCOLS = "enter exit aenter aexit iter aiter len bool contains getitem setitem delitem str"


class TracedFunction:
    """Begins the calls of one decorated function. It inspects the function once, up front."""

    def __init__(self, function: Function, options: Options, locate: Locate) -> None:
        self.tool = Tool(name_of(function), None, [function], options)
        self.probed = with_probes(function)
        self._function = function
        self._parameters = Parameters(function)
        self._locate = locate
        runtime.declare(self.tool)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle as the function, which cloudpickle sends by value and a worker prepares anew."""
        return TracedFunction, (self._function, self.tool.options, self._locate)

    def begin(self, args: _Args, kwargs: _Kwargs) -> CallHandle:
        """Join the call that a framework has started for this function, or start one."""
        call = CallHandle()
        try:
            if not call.join(self.tool):
                arguments = self._parameters.name(args, kwargs)
                call.start(self.tool, arguments, self._locate(self.tool, arguments))
        except Exception as fault:
            report_internal(fault)
        return call

    def begin_generator(self, args: _Args, kwargs: _Kwargs) -> tuple[CallHandle, Function]:
        """Begin a generator's call. Return its handle, and a function that makes the generator."""
        call = self.begin(args, kwargs)
        call.interpret = functools.partial(self._detect_invalid_arguments, args, kwargs)
        return call, functools.partial(self._function, *args, **kwargs)

    def fail(self, call: CallHandle, error: BaseException, args: _Args, kwargs: _Kwargs) -> None:
        """End the call with the exception that the function raised."""
        call.end_attempt(self._detect_invalid_arguments(args, kwargs, Ending(error=error)))
        call.leave()
        call.end()

    def _detect_invalid_arguments(self, args: _Args, kwargs: _Kwargs, ending: Ending) -> Ending:
        """Make the ending `invalid_args` if the arguments never got into the function's body."""
        if ending.error is None:
            return ending
        misfit = guarded(self._parameters.judge_call_error)(ending.error, args, kwargs)
        return Ending(error=ending.error, verdict=misfit)


def wrap(function: Function, options: Options, locate: Locate) -> Function:
    """Return a callable of the same kind as `function`, whose calls are recorded."""
    if hasattr(type(function), "__set_name__"):
        raise TypeError(
            f"{name_of(function)} has a decorator that must be the outermost: put traced below it"
        )
    traced = TracedFunction(function, options, locate)
    has_own_identity = hasattr(function, "__name__")
    is_object = not has_own_identity and not isinstance(function, functools.partial)
    kind = type(function).__call__ if is_object else function
    wrapper: Function
    if inspect.isasyncgenfunction(kind):
        wrapper = generators.wrap_async(traced.begin_generator)
    elif inspect.isgeneratorfunction(kind):
        wrapper = generators.wrap_sync(traced.begin_generator)
    elif inspect.iscoroutinefunction(kind):
        wrapper = _wrap_async(traced)
    else:
        wrapper = _wrap_sync(traced)

    if has_own_identity:
        functools.update_wrapper(wrapper, function)
    else:
        functools.update_wrapper(wrapper, body_of(function), updated=())
        wrapper.__name__ = traced.tool.called_as
        vars(wrapper)["__wrapped__"] = function
    vars(wrapper).update({n: getattr(function, n) for n in _CACHE_CONTROLS if hasattr(function, n)})
    vars(wrapper)[MARK] = traced
    return _make_proxy(function, wrapper, (options, locate)) if is_object else wrapper


def _wrap_sync(traced: TracedFunction) -> Function:
    """Return a wrapper that records each call of a plain function.

    If the function returns a coroutine or a new generator, the call lasts until that finishes.
    """

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = traced.begin(args, kwargs)
        try:
            call.enter()
            result = traced.probed(*args, **kwargs)
            call.leave()
            if type(result) is CoroutineType:
                return _end_when_awaited(call, result)
            if type(result) in _GENERATOR_WRAPPERS and is_unshared(result, kwargs):
                return _end_when_exhausted(call, result)
            call.end(Ending(result))
        except BaseException as error:
            try:
                traced.fail(call, error, args, kwargs)
            finally:
                call.abandon(error)
            raise
        return result

    return wrapper


def _wrap_async(traced: TracedFunction) -> Function:
    """Return the async twin of `_wrap_sync`'s wrapper. Shared code would slow every call."""

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = traced.begin(args, kwargs)
        try:
            call.enter()
            result = await traced.probed(*args, **kwargs)
            call.leave()
            if type(result) in _GENERATOR_WRAPPERS and is_unshared(result, kwargs):
                return _end_when_exhausted(call, result)
            call.end(Ending(result))
        except BaseException as error:
            try:
                traced.fail(call, error, args, kwargs)
            finally:
                call.abandon(error)
            raise
        return result

    return wrapper


async def _end_when_awaited(call: CallHandle, pending: Coroutine[Any, Any, Any]) -> Any:
    """Keep the call open until its coroutine has run, as for a lambda around an async function."""
    return await call.run(lambda: pending)


def _end_when_exhausted(call: CallHandle, generator: Any) -> Any:
    """Keep the call open until a new generator is exhausted. A started one is a plain result."""
    if not generators.is_unstarted(generator):
        call.end(Ending(generator))
        return generator
    wrapper = _GENERATOR_WRAPPERS[type(generator)](lambda *_: (call, lambda: generator))()
    wrapper.__name__, wrapper.__qualname__ = generator.__name__, generator.__qualname__
    return wrapper


def _make_proxy(target: Any, wrapper: Function, made_with: tuple[Options, Locate]) -> Function:
    """Return a proxy for the callable object `target`, whose calls go through `wrapper`."""

    class TracedObject:
        __call__ = staticmethod(wrapper)
        __class__ = property(lambda _: type(target))
        __doc__ = target.__doc__

        def __getattr__(self, name: str) -> Any:
            return vars(wrapper)[name] if name in {MARK, "__wrapped__"} else getattr(target, name)

        def __setattr__(self, name: str, value: object) -> None:
            setattr(target, name, value)

        def __repr__(self) -> str:
            return repr(target)

        def __reduce_ex__(self, protocol: object) -> tuple[Function, tuple[object, ...]]:
            return wrap, (target, *made_with)

    # Python looks these up on the class, where __getattr__ does not reach.
    for name in (f"__{protocol}__" for protocol in _PROTOCOLS.split()):
        if hasattr(type(target), name):
            setattr(TracedObject, name, staticmethod(getattr(target, name)))
    return TracedObject()
