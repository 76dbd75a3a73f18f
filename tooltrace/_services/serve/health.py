"""`/healthz`: reports whether the server works. It needs no token, so its replies name no path."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from tooltrace import _config
from tooltrace._store.local.database import BusyError

_BUSY_SECONDS = 60
_LEAST_FREE_BYTES = 2**20


class ServerHealth:
    """Tracks whether the store is broken, or only busy.

    A busy store counts as healthy, because a restart would only put the server further behind.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._has_failed = False
        self._read_at = time.monotonic()

    @contextmanager
    def track_store_access(self) -> Iterator[None]:
        """Record whether the block's use of the store succeeds. A busy store is not a failure."""
        try:
            yield
        except BusyError:
            raise
        except Exception:
            self._has_failed = True
            raise
        self._has_failed, self._read_at = False, time.monotonic()

    def route(self) -> Route:
        # The handler is async so that it needs no thread, since senders may be using them all.
        async def healthz(_: Request) -> Response:
            is_healthy, text = self.state()
            return PlainTextResponse(text + "\n", 200 if is_healthy else 503)

        return Route("/healthz", healthz)

    def state(self) -> tuple[bool, str]:
        """Return whether the server is healthy, and the text for the reply."""
        if _config.read_file().mistakes:
            return False, "tooltrace.toml has a mistake: run `tooltrace doctor` beside the server"
        # A store that has been deleted is made anew by the next call.
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
                return False, "the store's disk is full"
            if not os.access(self._folder, os.W_OK):
                return False, "the store's folder cannot be written to"
        if self._has_failed:
            return False, "the store cannot be read: the server's log says why"
        if (waited := time.monotonic() - self._read_at) > _BUSY_SECONDS:
            return True, f"busy: the store was last read {waited:.0f} s ago"
        return True, "ok"
