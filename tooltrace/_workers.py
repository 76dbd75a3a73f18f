"""Carries `tooltrace run` into the workers that multiprocessing starts as new interpreters.

Other programs are left alone: a tool may start any Python, with or without tooltrace.
"""

import os
import sys
from typing import Any

from tooltrace._config import settings
from tooltrace._instrument import instrument
from tooltrace.integrations._patcher import Hooks, Proceed

# `multiprocessing.set_executable` may name an interpreter that has no tooltrace.
_IN_WORKER = """
try:
    from tooltrace._workers import start_in_worker
except ImportError:
    pass
else:
    start_in_worker(program)
"""
_hooks = Hooks("Python")


class _StartOnUnpickle:
    """Unpickling this starts tooltrace, before the worker imports the program."""

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_IN_WORKER, {"program": settings.launched_as})


@_hooks.around("multiprocessing.spawn:get_preparation_data")
def _around_preparation(proceed: Proceed) -> Any:
    return proceed() | {"tooltrace": _StartOnUnpickle()}


def start(program: str) -> None:
    """Instrument this process and its workers. `program` is their default service."""
    settings.launched_as = program
    _hooks.install()
    # Workers call the main module `__mp_main__`. If multiprocessing was imported earlier, that
    # name still refers to the `tooltrace` command, and not to the program.
    sys.modules["__mp_main__"] = sys.modules["__main__"]
    instrument()


def start_in_worker(program: str) -> None:
    """Instrument a spawned worker, leaving the metrics port to the first process."""
    os.environ.pop("TOOLTRACE_METRICS_PORT", None)  # The first process has it.
    start(program)
