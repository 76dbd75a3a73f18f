"""Wraps a function of any kind so that its calls are recorded, and nothing else changes."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from tooltrace._capture import generators, runtime
from tooltrace._capture.call import Call, Origin, running
from tooltrace._capture.decorators import Function, with_probes
from tooltrace._capture.parameters import Parameters, body_of
from tooltrace._capture.recorder import Layer, Recording, join
from tooltrace._capture.tool import MARK, Options, Tool, mark_of
from tooltrace._guard import report_internal

# Asks the frameworks in the program where a call of this tool, with these arguments, comes from.
Locate = Callable[[Tool, Mapping[str, object]], Origin]
_CACHE_CONTROLS = ("cache_clear", "cache_info", "cache_parameters", "cache_invalidate")
_GENERATOR_WRAPPERS: dict[type, Function] = {
    GeneratorType: generators.wrap_sync,
    AsyncGeneratorType: generators.wrap_async,
}
_PROTOCOLS = "enter exit aenter aexit iter aiter len bool contains getitem setitem delitem str"


class Traced:
    """A function, with all that can be known about it before its first call."""

    def __init__(self, function: Function, options: Options, locate: Locate) -> None:
        if (inner := mark_of(function)) is not None:
            options = options.over(inner.options)
        self.tool = Tool(name_of(function), options, function=function)
        self.function = function
        self.probed = with_probes(function)
        self._parameters = Parameters(function)
        self._locate = locate

    def begin(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Layer | None:
        try:
            parent = running.get()
            if parent is not None and (joined := join(self.tool)) is not None:
                return joined
            arguments = self._parameters.name(args, kwargs)
            return Call(self.tool, arguments, self._locate(self.tool, arguments), parent)
        except Exception as fault:
            report_internal(fault)
            return None

    def end_with_error(
        self, call: Layer, error: BaseException, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        misfit = None
        try:
            misfit = self._parameters.judge_misfit(error, args, kwargs)
        except Exception as fault:
            report_internal(fault)
        call.end_attempt(error=error, verdict=misfit)
        call.finish()


def wrap(function: Function, options: Options, locate: Locate) -> Function:
    if hasattr(type(function), "__set_name__"):
        raise TypeError(
            f"{name_of(function)} has a decorator that must be the outermost: put traced below it"
        )
    traced = Traced(function, options, locate)
    has_own_identity = hasattr(function, "__name__")
    is_object = not has_own_identity and not isinstance(function, functools.partial)
    kind = type(function).__call__ if is_object else function
    wrapper: Function
    if inspect.isasyncgenfunction(kind):
        wrapper = generators.wrap_async(traced)
    elif inspect.isgeneratorfunction(kind):
        wrapper = generators.wrap_sync(traced)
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
    vars(wrapper)[MARK] = traced.tool
    runtime.declare(traced.tool)
    return _standing_in_for(function, wrapper, (options, locate)) if is_object else wrapper


def _wrap_sync(traced: Traced) -> Function:
    begin, function, probed = traced.begin, traced.function, traced.probed
    # A plain decorator around a generator function hands on a generator that has not yet run.
    body = body_of(function)
    body_yields = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call is None:
            return function(*args, **kwargs)
        entered = call.enter()
        try:
            result = probed(*args, **kwargs)
        except BaseException as error:
            traced.end_with_error(call, error, args, kwargs)
            raise
        finally:
            call.leave(entered)
        if type(result) is CoroutineType:
            return _finish_when_awaited(call, result)
        if body_yields and (wrap_generator := _GENERATOR_WRAPPERS.get(type(result))):
            return wrap_generator(traced, call, result)()
        call.end_attempt(result)
        call.finish()
        return result

    return wrapper


def _wrap_async(traced: Traced) -> Function:
    begin, function, probed = traced.begin, traced.function, traced.probed

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call is None:
            return await function(*args, **kwargs)
        entered = call.enter()
        try:
            result = await probed(*args, **kwargs)
        except BaseException as error:
            traced.end_with_error(call, error, args, kwargs)
            raise
        finally:
            call.leave(entered)
        call.end_attempt(result)
        call.finish()
        return result

    return wrapper


async def _finish_when_awaited(call: Layer, pending: Coroutine[Any, Any, Any]) -> Any:
    """A lambda or a plain decorator around an async function has not done the work yet."""
    with Recording(call) as recording:
        result = await pending
        recording.returned(result)
    return result


def _standing_in_for(target: Any, wrapper: Function, made_with: tuple[Options, Locate]) -> Function:
    """Return an object that is called as `wrapper`, and is `target` in every other way."""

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


def name_of(function: Any) -> str:
    if not hasattr(function, "__name__") and isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", function.__class__.__name__))
