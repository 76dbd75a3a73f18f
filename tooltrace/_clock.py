"""Provides the machine's real clocks, which go on while a host's tests have frozen time.

A call's start is the time that its program believes in, as in its logs. Durations, and when the
store loads and expires calls, must be true.
"""

import datetime as dates
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any


def _unpatched(module: object, name: str) -> Any:
    """Return `module.name` as it was before freezegun replaced it."""
    # If time is frozen already, only freezegun still has the original.
    return getattr(sys.modules.get("freezegun.api"), f"real_{name}", getattr(module, name))


if TYPE_CHECKING:
    from datetime import datetime as datetime
else:
    # The class for a record's fields. msgspec could not decode into freezegun's.
    datetime = _unpatched(dates, "datetime")

# freezegun replaces these functions in every module that holds them, but not inside a `partial`.
perf_counter: Callable[[], float] = partial(_unpatched(time, "perf_counter"))
perf_counter_ns: Callable[[], int] = partial(_unpatched(time, "perf_counter_ns"))
time_ns: Callable[[], int] = partial(_unpatched(time, "time_ns"))
utc_now: Callable[[], datetime] = partial(datetime.now, dates.UTC)
_combine = datetime.combine


def as_utc(naive: datetime) -> datetime:
    """Return a plain datetime in UTC, whichever subclass a database's driver made."""
    return _combine(naive, naive.time(), dates.UTC)
