"""Gets a program's journal to a `tooltrace serve`.

spool     the journal on the program's own disk, or in memory if there is no disk
shipper   the thread that ships this process's lines
orphans   the lines that dead processes left in the spool
client    one shipment, over a `connection`
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tooltrace import _config
from tooltrace._guard import warn_once
from tooltrace._sinks.forking import register_after_fork, register_at_worker_exit, setup_lock

if TYPE_CHECKING:
    from tooltrace._sinks.shipping.shipper import FlushRequest, Shipper
    from tooltrace._sinks.shipping.spool import Spool

EXIT_SECONDS = 1.8
_shippers: dict[Path, Shipper] = {}
_closes_with_worker = False


def spool_for(server: _config.Server) -> Spool:
    """Return this process's spool for a server, and start the thread that ships it."""
    # These are imported late, since most programs do not ship.
    from tooltrace._sinks.shipping.shipper import Shipper
    from tooltrace._sinks.shipping.spool import folder_for

    folder = folder_for(server)
    with setup_lock:
        if (shipper := _shippers.get(folder)) is None:
            shipper = _shippers[folder] = Shipper(server, folder, _close_with_worker)
    shipper.wake()
    return shipper.spool


def start_flushing(seconds: float) -> list[FlushRequest]:
    """Ask every shipper to ship what waits within `seconds`, and return without waiting."""
    return [shipper.flush(seconds) for shipper in list(_shippers.values())]


@contextmanager
def closing() -> Iterator[None]:
    """Ship the last lines while the block runs, then stop the shippers and warn of what is left.

    The wait ends `EXIT_SECONDS` after the block begins, so the block can flush spans meanwhile.
    """
    shippers = [_shippers.popitem()[1] for _ in range(len(_shippers))]
    flushes = [shipper.flush(EXIT_SECONDS, is_last=True) for shipper in shippers]
    yield
    for shipper, flush in zip(shippers, flushes, strict=True):
        is_behind = not flush.result() and shipper.spool.is_used
        shipper.spool.release()
        if is_behind:
            cause = (
                f"{shipper.server} has not taken all calls: {shipper.last_error or 'it is slow'}"
            )
            fate = f"The next program that uses {shipper.spool.folder} will ship them"
            if shipper.spool.memory:
                fate = "Those that waited in memory are lost"
            warn_once("unshipped", f"{cause}. {fate}")


def _close() -> None:
    with closing():
        pass


def _close_with_worker() -> None:
    """Arrange, once, to ship the last lines when this process ends, if it is a worker."""
    global _closes_with_worker
    _closes_with_worker = _closes_with_worker or register_at_worker_exit(_close)


def _reset_after_fork() -> None:
    global _closes_with_worker
    _closes_with_worker = False
    for shipper in _shippers.values():
        shipper.reset()


register_after_fork(_reset_after_fork)
