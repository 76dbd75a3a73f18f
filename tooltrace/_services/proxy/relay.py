"""Runs the server, and passes bytes, signals and the exit code between it and the client."""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import IO, NoReturn

from tooltrace._errors import InputError

# Takes whether the bytes are the client's, and the bytes. None at all is the end of that stream.
Tap = Callable[[bool, bytes], None]

_CHUNK_BYTES = 2**16
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
# A process that the server started may keep its output open after it has gone.
_QUIET_SECONDS = 0.5
_ORPHAN_SECONDS = 2
_PR_SET_PDEATHSIG = 1


class Relay:
    def __init__(self, command: Sequence[str], tap: Tap) -> None:
        self.was_signalled = False
        self._tap = tap
        self._client = os.getppid()
        # When the server's output was last heard from, or None while it is being passed on.
        self._waiting_since: float | None = None
        try:
            # On Windows, `npx` is really `npx.cmd`.
            self._server = subprocess.Popen(
                [shutil.which(command[0]) or command[0], *command[1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                close_fds=False,
                preexec_fn=_die_with_us if sys.platform == "linux" else None,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        for name in _PASSED_ON:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._pass_signal)
        assert self._server.stdin is not None
        assert self._server.stdout is not None
        self._replies = Thread(target=self._pass_replies, args=[self._server.stdout], daemon=True)
        self._replies.start()
        Thread(target=self._pass_requests, args=[self._server.stdin], daemon=True).start()

    def wait(self) -> int:
        """Return the server's exit code, once all that it wrote has been passed on."""
        code, ended_at = self._server.wait(), time.monotonic()
        while self._replies.is_alive():
            self._replies.join(0.05)
            since = self._waiting_since
            if since is not None and time.monotonic() - max(since, ended_at) > _QUIET_SECONDS:
                break
        return code

    def _pass_signal(self, number: int, _: object) -> None:
        self.was_signalled = True
        if self._server.returncode is not None:
            leave_with(-number)
        self._server.send_signal(number)

    def _pass_requests(self, server: IO[bytes]) -> None:
        with suppress(OSError), server:
            while chunk := _read(0):
                # Before the server can answer it, so that the two are heard in their order.
                self._tap(True, chunk)
                _write(server.fileno(), chunk)
            self._tap(True, b"")
        # A server may ignore the end of its input. Then only its client would stop it.
        while os.getppid() == self._client:
            time.sleep(_QUIET_SECONDS)
        for stop in (self._server.terminate, self._server.kill):
            time.sleep(_ORPHAN_SECONDS)
            stop()

    def _pass_replies(self, server: IO[bytes]) -> None:
        with suppress(OSError), server:
            while True:
                self._waiting_since = time.monotonic()
                if not (chunk := _read(server.fileno())):
                    break
                self._waiting_since = None
                self._tap(False, chunk)
                _write(1, chunk)
        # The client sees the end of the output, and nothing else can take the descriptor's number.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def leave_with(code: int) -> NoReturn:
    """End as the server did, by its signal if it had one. Threads may be stuck in a read."""
    if code < 0:
        with suppress(OSError, ValueError):  # No handler can be set for SIGKILL.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)


def _die_with_us() -> None:
    """The one signal that we cannot pass on is SIGKILL, so Linux is asked to."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:  # A client may have left its end of the pipe non-blocking.
            select.select([descriptor], [], [])


def _write(descriptor: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(descriptor, chunk) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
