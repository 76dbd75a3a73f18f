"""Holds the three places where recording relies on how CPython works, since no API would serve."""

import functools
import signal
from inspect import getargvalues
from itertools import pairwise
from sys import getrefcount
from traceback import walk_tb
from types import CodeType, FrameType
from typing import TypeVar, cast

_Class = TypeVar("_Class", bound=type)
_SIGNALS = tuple(signal.valid_signals())


def is_interrupt(error: BaseException) -> bool:
    """Say whether `error` came out of a signal handler, by looking for its frame in the traceback.

    For example, a task queue enforces a time limit with a SIGALRM handler that raises an ordinary
    `Exception`. If that happens while tooltrace is writing, it must still reach the task.
    """
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return False
    handlers = {_code_of(handler) for handler in map(signal.getsignal, _SIGNALS)}
    return any(
        frame.f_code in handlers or _has_handler_arguments(frame, below)
        for below, frame in pairwise(frames)
    )


def without_finalizer(cls: _Class) -> _Class:
    """Return a subclass whose `__del__` runs no Python code, to assign to an object's `__class__`.

    Python discards an exception that is raised in a finalizer. So if a Ctrl-C arrived while a
    finished call was being freed, the program would not stop.
    """
    return cast(_Class, type(cls.__name__, (cls,), {"__del__": staticmethod(tuple)}))


def is_unshared(value: object, local: object) -> bool:
    """Say whether only the caller refers to `value`. `local` is an object of which that is known.

    For example, a generator that a tool has just made can be wrapped. One that the tool also keeps
    in `self.rows` must be returned as it is. Comparing two counts works on any Python version.
    """
    return getrefcount(value) <= getrefcount(local)


def _code_of(handler: object) -> CodeType | None:
    """Return the code object that runs when a signal handler is called, if it is Python code."""
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not callable(handler):
        return None
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _has_handler_arguments(frame: FrameType, below: FrameType) -> bool:
    """Recognise a handler that has unregistered itself, by its arguments: a signal and a frame."""
    names, rest, _, values = getargvalues(frame)
    given = [values.get(name) for name in names]
    if rest is not None and type(values.get(rest)) is tuple:
        given += values[rest]
    return any(type(number) is int and stopped is below for number, stopped in pairwise(given))
