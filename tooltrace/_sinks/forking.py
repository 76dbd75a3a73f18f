"""What keeps a forked child from inheriting a lock that is held, or what is its parent's."""

import os
import sys
import threading
from collections.abc import Callable

# All are made here, at import, so that every fork takes them in this order.
setup_lock = threading.RLock()
# Two for the metrics, so that a call never waits for a scrape.
metrics_collect_lock = threading.RLock()
metrics_update_lock = threading.RLock()
is_forked_child = False


def register_after_fork(action: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def register_at_worker_exit(action: Callable[[], None]) -> bool:
    """If this process is a multiprocessing worker, run `action` when it ends, and return True.

    A worker leaves through `os._exit`, which skips `atexit`.
    """
    workers = sys.modules.get("multiprocessing.util")
    if not workers or workers.process.parent_process() is None:
        return False
    workers.Finalize(None, action, exitpriority=0)
    return True


def _mark_as_child() -> None:
    global is_forked_child
    is_forked_child = True


register_after_fork(_mark_as_child)
if sys.platform != "win32":
    for _lock in (metrics_update_lock, metrics_collect_lock, setup_lock):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
