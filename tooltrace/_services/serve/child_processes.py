"""Runs the board and the watcher as processes that start and stop with the server.

In the server's own process, drawing a page or checking the store would hold up senders.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from tooltrace._errors import InputError

# A job calls its argument with a line for the user once it is ready, and runs until SIGTERM.
Job = Callable[[Callable[[str], None]], None]

_STOP_SECONDS = 15


class ChildProcesses:
    """Runs jobs in child processes, and stops them at the end of a `with` block."""

    def __init__(self) -> None:
        self._processes: list[BaseProcess] = []
        # Which process ended first, and how, once `on_first_exit` has called back.
        self.first_exit: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def start(self, jobs: Mapping[str, Job]) -> list[str]:
        """Start each job, and return the line that each reports once it is ready.

        If a job refuses its options, its InputError is raised here.
        """
        context, lines = multiprocessing.get_context("spawn"), []
        for name, job in jobs.items():
            receiving, sending = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(job, sending), name=name)
            with receiving:
                with sending:
                    process.start()
                self._processes.append(process)
                try:
                    reply = receiving.recv()
                except EOFError:
                    raise InputError(f"{_describe_exit(process)} while starting") from None
            if isinstance(reply, InputError):
                raise reply
            lines.append(reply)
        return lines

    def on_first_exit(self, callback: Callable[[], None]) -> None:
        """Call `callback`, from another thread, as soon as any of the processes has exited."""

        def wait_and_call() -> None:
            ended = wait([process.sentinel for process in self._processes])
            self.first_exit = _describe_exit(
                next(own for own in self._processes if own.sentinel in ended)
            )
            callback()

        if self._processes:
            threading.Thread(target=wait_and_call, daemon=True).start()


def _run(job: Job, parent: Connection) -> None:
    """Run a job in the child process, and send its ready line or its InputError to the parent."""
    # Ctrl-C reaches the server too, which then stops this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        job(parent.send)
    except InputError as error:
        parent.send(InputError(str(error)))


def _stop_with_parent() -> None:
    """Wait for the server to exit, and then stop this process. A killed server cannot do so."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _describe_exit(process: BaseProcess) -> str:
    """Wait for a process, and return text such as "the board exited with 1"."""
    process.join()
    code = process.exitcode or 0
    return process.name + (f" got signal {-code}" if code < 0 else f" exited with {code}")
