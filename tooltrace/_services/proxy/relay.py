"""Runs the server, and passes bytes, signals and the exit code between it and the client."""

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
from tooltrace._services.proxy.process_tree import ProcessTree, has_no_reader

# A tap gets whether a chunk is from the client, and the chunk. An empty chunk ends that stream.
Tap = Callable[[bool, bytes], None]

_CHUNK_BYTES = 2**16
_STOPPING = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_PASSED_ON = (*_STOPPING, "SIGUSR1", "SIGUSR2")
# A process that the server started may keep its output open after it has gone.
_QUIET_SECONDS = 0.5
# How long a server gets to end, first by itself and then when it has been asked to.
_GRACE_SECONDS = 2


class Relay:
    """Connects this process's standard input and output to those of an MCP server."""

    _was_signalled = False
    _client_is_gone = False
    _input_has_ended = False

    def __init__(self, command: Sequence[str]) -> None:
        """Start the server. Nothing passes until `start`."""
        self._parent = os.getppid()
        # Since when the relay has been waiting for the server's output. None while it is writing.
        self._waiting_since: float | None = None
        self._tree = ProcessTree()
        self._server = _start_server(command, self._tree)

    def start(self, tap: Tap, on_stop: Callable[[], None]) -> None:
        """Pass on bytes and signals. `on_stop` is called when a signal asks for an end."""
        self._tap, self._on_stop = tap, on_stop
        for name in _PASSED_ON:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._pass_signal)
        self._replies = Thread(target=self._pass_replies, args=[self._server.stdout], daemon=True)
        self._replies.start()
        Thread(target=self._pass_requests, args=[self._server.stdin], daemon=True).start()
        Thread(target=self._stop_when_orphaned, daemon=True).start()

    @property
    def was_stopped(self) -> bool:
        """Whether the server's end was asked for, or followed from its client's."""
        return self._was_signalled or self._client_is_gone

    def wait(self) -> int:
        """Return the server's exit code, once all that it wrote has been passed on."""
        code, ended_at = self._server.wait(), time.monotonic()
        while self._replies.is_alive() and not self.was_stopped:
            self._replies.join(0.05)
            since = self._waiting_since
            if since is not None and time.monotonic() - max(since, ended_at) > _QUIET_SECONDS:
                break
        self._client_is_gone |= self._replies.is_alive() and self._is_orphaned()
        if self.was_stopped:
            self._replies.join(_QUIET_SECONDS)
        if self.was_stopped and self._replies.is_alive():
            # What has ended may be only a launcher. The output closes when the server has too.
            self._tree.terminate()
            self._replies.join(_GRACE_SECONDS)
        # A server that has ended in good order may mean to leave something running, like a browser.
        if not (self._client_is_gone or (self._was_signalled and self._replies.is_alive())):
            self._tree.release()
        return code

    def _pass_signal(self, number: int, _: object) -> None:
        """Forward a signal to the server, and call `on_stop` if the signal asks for an end."""
        if signal.Signals(number).name in _STOPPING:
            self._was_signalled = True
            self._on_stop()
        # On Windows, a Ctrl-C reaches every process of the console.
        if sys.platform != "win32":
            self._server.send_signal(number)

    def _pass_requests(self, server: IO[bytes]) -> None:
        """Copy the client's bytes to the server until either side closes."""
        with suppress(OSError), server:
            while chunk := _read(0):
                # Tap the request before the server can answer, so that it precedes its reply.
                self._tap(True, chunk)
                _write(server.fileno(), chunk)
            self._tap(True, b"")
        self._input_has_ended = True

    def _pass_replies(self, server: IO[bytes]) -> None:
        """Copy the server's bytes to the client until either side closes."""
        with suppress(OSError), server:
            while True:
                self._waiting_since = time.monotonic()
                if not (chunk := _read(server.fileno())):
                    break
                self._waiting_since = None
                self._tap(False, chunk)
                _write(1, chunk)
        self._client_is_gone |= has_no_reader(1)
        # The client sees the end of the output, and nothing else can take the descriptor's number.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def _is_orphaned(self) -> bool:
        """Return whether the client has gone. The parent process may be only its launcher."""
        lost_parent = self._input_has_ended and os.getppid() != self._parent
        return self._client_is_gone or has_no_reader(1) or lost_parent

    def _stop_when_orphaned(self) -> None:
        """Wait until the client has gone, and then terminate and finally kill the server.

        A server may ignore the end of its input, and would then run forever.
        """
        while not self._is_orphaned():
            time.sleep(_QUIET_SECONDS)
        self._client_is_gone = True
        for stop in (self._tree.terminate, self._server.kill):
            time.sleep(_GRACE_SECONDS)
            if self._server.returncode is None:
                stop()


def _start_server(command: Sequence[str], tree: ProcessTree) -> "subprocess.Popen[bytes]":
    """Start an MCP server in `tree`, with pipes for its input and output."""
    try:
        # On Windows, `npx` is really `npx.cmd`.
        return subprocess.Popen(
            [shutil.which(command[0]) or command[0], *command[1:]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            close_fds=False,
            process_group=tree.process_group,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def exit_like_server(code: int) -> NoReturn:
    """Exit with the server's code, or by its signal, without waiting for blocked threads."""
    if code < 0:
        with suppress(OSError, ValueError):  # No handler can be set for SIGKILL.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
        code = 128 - code
    # Windows reports a crash as an unsigned number, and `_exit` takes the same bits as signed.
    os._exit(code - 2**32 if code >= 2**31 else code)


def _read(descriptor: int) -> bytes:
    """Read a chunk, and wait for it even if the descriptor is non-blocking."""
    while True:
        try:
            return os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:  # A client may have left its end of the pipe non-blocking.
            select.select([descriptor], [], [])


def _write(descriptor: int, chunk: bytes) -> None:
    """Write the whole chunk, even if the descriptor is non-blocking."""
    while chunk:
        try:
            chunk = chunk[os.write(descriptor, chunk) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
