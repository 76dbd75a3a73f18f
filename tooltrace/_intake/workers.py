"""Runs the worker processes that check and mask calls while the main process stores them."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import TypeVar

# With more, the one process that stores the calls could not keep up.
COUNT = min(3, os.cpu_count() or 1)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def pool(count: int = COUNT) -> ProcessPoolExecutor:
    """Return a pool of worker processes. None of them starts until there is work for it."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _exit_with_parent)


def map_in_order(
    workers: ProcessPoolExecutor, work: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[_Result]:
    """Yield results as `Executor.map` does, but work only a few items ahead to bound memory."""
    ahead = deque[Future[_Result]]()
    for item in items:
        ahead.append(workers.submit(work, item))
        if len(ahead) > 4 * COUNT:
            yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()


def _exit_with_parent() -> None:
    """Make a worker ignore Ctrl-C, and exit when its parent does, even if that is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
