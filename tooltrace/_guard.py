"""Turns a fault of tooltrace's inside a host program into one warning, and no more.

A host's signal handler may raise on any line of tooltrace's, as a task queue's time limit does.
Such an exception is called an interrupt here, and must never be swallowed. So code that catches an
exception in a host uses `guarded` or `ignoring`, or starts its `except` block with
`report_internal` or `reraise_interrupt`. That goes for `OSError` too, since `TimeoutError` is one.
"""

import functools
import logging
from collections.abc import Callable
from traceback import walk_tb
from typing import ParamSpec, TypeVar

from tooltrace._cpython import is_interrupt

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_MAX_WARNINGS = 200
_logger = logging.getLogger("tooltrace")
_warned: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Log `message` the first time that `topic` comes up."""
    if topic not in _warned and len(_warned) < _MAX_WARNINGS:
        _warned.add(topic)
        _logger.warning("tooltrace: %s", message)


def reraise_interrupt(error: BaseException) -> None:
    """Raise `error` again if it came out of one of the host's signal handlers."""
    if is_interrupt(error):
        try:
            raise error
        finally:
            del error  # A cycle through this frame would keep an unfinished call alive.


class ignoring:
    """Suppresses exceptions as `contextlib.suppress` does, but not the host's interrupts."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, self._kinds) and not is_interrupt(error)


def report_internal(error: Exception, what: str = "internal error") -> None:
    """Warn once of a caught fault, or re-raise it if it is an interrupt of the host's.

    The warning gives only the fault's class and place, since its text may hold a secret.
    """
    if is_interrupt(error):
        del error
        raise  # Its callers are all in an `except` block.
    frames = [f"{frame.f_code.co_filename}:{line}" for frame, line in walk_tb(error.__traceback__)]
    kind, where = type(error).__name__, frames[-1] if frames else "unknown"
    if where not in _warned:
        warn_once(where, f"{what}, the tool is unaffected: {kind} at {where}")
        _logger.debug("tooltrace: that %s came through\n  %s", kind, "\n  ".join(frames))


def guarded(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
    """Wrap `function` so that a fault in it gives one warning, and the call returns None."""

    @functools.wraps(function)
    def safe(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            report_internal(fault)
            return None

    return safe
