"""Makes the sinks safe across a fork, and lets them clean up when a worker process ends.

A fork waits for the locks in this module, so a child never inherits one that is held.
"""

import os
import sys
import threading
from collections.abc import Callable

# All locks are made here, at import, so that every fork takes them in the same order.
# This one is held while a runtime, an exporter or a shipper is being built.
setup_lock = threading.RLock()
# The metrics have two locks, so that a call never waits for a scrape.
metrics_collect_lock = threading.RLock()
metrics_update_lock = threading.RLock()
is_forked_child = False


def register_after_fork(action: Callable[[], None]) -> None:
    """Run `action` in each forked child, on the systems that can fork."""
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
