"""What keeps a forked child from inheriting a lock that is held, or what is its parent's."""

import os
import sys
import threading
from collections.abc import Callable

# All are made here, at import, so that every fork takes them in this order.
building = threading.RLock()
# Two for the metrics, so that a call never waits for a scrape.
collecting_metrics = threading.RLock()
updating_metrics = threading.RLock()
is_forked_child = False


def in_forked_child(action: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def _note_fork() -> None:
    global is_forked_child
    is_forked_child = True


in_forked_child(_note_fork)
if sys.platform != "win32":
    for _lock in (updating_metrics, collecting_metrics, building):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
