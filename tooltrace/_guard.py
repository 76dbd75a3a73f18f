"""What happens when tooltrace itself fails inside a host program: one warning, and no more."""

import functools
import logging
from collections.abc import Callable
from traceback import walk_tb
from typing import ParamSpec, TypeVar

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


def report_internal(error: Exception, what: str = "internal error") -> None:
    """Report a swallowed fault by its class and places alone: its text may hold a secret."""
    frames = [f"{frame.f_code.co_filename}:{line}" for frame, line in walk_tb(error.__traceback__)]
    kind, where = type(error).__name__, frames[-1] if frames else "unknown"
    if where not in _warned:
        warn_once(where, f"{what}, the tool is unaffected: {kind} at {where}")
        _logger.debug("tooltrace: that %s came through\n  %s", kind, "\n  ".join(frames))


def guarded(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
    """Make a fault in `function` one warning and an answer of None."""

    @functools.wraps(function)
    def safe(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            report_internal(fault)
            return None

    return safe
