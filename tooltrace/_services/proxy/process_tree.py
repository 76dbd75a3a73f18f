"""Ties a server, and every process that it starts, to the life of this process.

A launcher such as npx starts the real server as its child, and often passes no signal on.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import HANDLE, ULONG

    _JOB_EXTENDED_LIMITS = 9
    _KILL_ON_JOB_CLOSE, _BREAKAWAY_OK = 0x2000, 0x800
    _PIPE_LOCAL_INFORMATION = 24
    _PIPE_DISCONNECTED, _PIPE_CLOSING = 1, 4

    class ProcessTree:
        """A job object that holds this process, and so all that descend from it."""

        process_group = None

        def __init__(self) -> None:
            self._kernel = ctypes.WinDLL("kernel32")
            self._kernel.CreateJobObjectW.restype = HANDLE
            self._job = HANDLE(self._kernel.CreateJobObjectW(None, None))
            self._limit(_KILL_ON_JOB_CLOSE | _BREAKAWAY_OK)
            self._kernel.AssignProcessToJobObject(self._job, HANDLE(-1))

        def terminate(self) -> None:
            """Windows cannot ask a process to end, so they are killed when this process exits."""

        def release(self) -> None:
            """Let the processes outlive this one."""
            self._limit(_BREAKAWAY_OK)

        def _limit(self, flags: int) -> None:
            # This is JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags follow two 64-bit times.
            limits = (ULONG * (36 if sys.maxsize > 2**32 else 28))(0, 0, 0, 0, flags)
            size = ctypes.sizeof(limits)
            self._kernel.SetInformationJobObject(self._job, _JOB_EXTENDED_LIMITS, limits, size)

    def has_no_reader(descriptor: int) -> bool:
        """Say whether the other end of a pipe has been closed, without writing to it."""
        # This is FILE_PIPE_LOCAL_INFORMATION, whose ninth field is the pipe's state.
        pipe, status = (ULONG * 10)(), (ctypes.c_void_p * 2)()
        handle = HANDLE(msvcrt.get_osfhandle(descriptor))
        ctypes.WinDLL("ntdll").NtQueryInformationFile(
            handle, status, pipe, ctypes.sizeof(pipe), _PIPE_LOCAL_INFORMATION
        )
        return pipe[8] in (_PIPE_DISCONNECTED, _PIPE_CLOSING)

else:
    # This shell script kills its process group if its input closes before a line arrives. That
    # happens whenever this process exits without calling `release`, even on SIGKILL.
    _WATCHDOG = "trap '' HUP INT QUIT TERM; read released || kill -s KILL 0"

    class ProcessTree:
        """A process group, led by a shell that kills the group when this process has gone."""

        def __init__(self) -> None:
            quiet = subprocess.DEVNULL
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                stdout=quiet,
                stderr=quiet,
                process_group=0,
            )
            self.process_group = self._watchdog.pid

        def terminate(self) -> None:
            """Ask the processes to end. Those that do not are killed when this process exits."""
            with suppress(OSError):
                os.killpg(self.process_group, signal.SIGTERM)

        def release(self) -> None:
            """Let the processes outlive this one."""
            self._watchdog.communicate(b"\n")

    def has_no_reader(descriptor: int) -> bool:
        """Say whether the other end of a pipe has been closed, without writing to it."""
        poll = select.poll()
        poll.register(descriptor, select.POLLOUT)
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))
