"""Help for testing agents and their tools."""

from contextlib import AbstractContextManager

from tooltrace._capture import runtime
from tooltrace._record import CallRecord

__all__ = ["capture"]


def capture() -> AbstractContextManager[list[CallRecord]]:
    """Collect the records of the calls begun in the block, in any thread, as each one ends.

    They reach no store, metric or span.
    """
    return runtime.capturing()
