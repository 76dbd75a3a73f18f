"""Gives up on the calls that no request has answered: after a wait, and at exit.

A call stays among the pending calls afterwards, so that a late answer can replace its record.
"""

import sys
import threading
from contextvars import Context
from time import perf_counter, sleep

from tooltrace._capture import model_requests, runtime
from tooltrace._guard import guarded, ignoring
from tooltrace._rules.messages.pending_calls import PendingCall
from tooltrace.integrations._model_sdks.recording import record_unanswered

WAIT_SECONDS = 600.0
# The pending calls are checked this many times within the time limit.
_CHECKS_PER_WAIT = 10
_timer: threading.Thread | None = None


def start_timer() -> None:
    """Make sure that the open calls are given up in time, also if no request ever follows."""
    global _timer
    with model_requests.lock:
        # A forked child has its parent's thread object, which is not alive there.
        if _timer is None or not _timer.is_alive():
            _timer = threading.Thread(target=_run_timer, name="tooltrace-unanswered", daemon=True)
            with ignoring(RuntimeError):  # The process is exiting, or has run out of threads.
                _timer.start()
            workers = sys.modules.get("multiprocessing.util")
            if workers and workers.process.parent_process() is not None:
                # A worker skips atexit. The priority puts this before the closing of the outputs.
                workers.Finalize(None, give_up, exitpriority=1)


@guarded
def give_up(older_than: float = 0.0) -> None:
    """Record as unanswered the open calls whose reply came at least this many seconds ago."""
    with model_requests.lock:
        latest = perf_counter() - older_than
        for call in [call for call in model_requests.pending.open if call.reply.read_at <= latest]:
            give_up_on(call)


def give_up_on(call: PendingCall) -> None:
    """Record one call as unanswered, unless that is done already."""
    if not call.is_given_up:
        call.is_given_up = True
        # A tool that happens to be running here is not this call's parent.
        Context().run(record_unanswered, call)


def stop_waiting() -> None:
    """Leave the open calls unrecorded, since their answers will no longer be seen."""
    with model_requests.lock:
        for call in model_requests.pending.open:
            call.is_given_up = True


@guarded
def _run_timer() -> None:
    """Give up on overdue calls at intervals, until no call is waiting."""
    global _timer
    while True:
        sleep(WAIT_SECONDS / _CHECKS_PER_WAIT)
        with model_requests.lock:
            give_up(WAIT_SECONDS)
            if all(call.is_given_up for call in model_requests.pending.open):
                _timer = None
                return


runtime.before_close.append(give_up)
