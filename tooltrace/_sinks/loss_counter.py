"""Counts a sink's lost calls, and how many of them the store has been told of."""

from tooltrace._clock import perf_counter
from tooltrace._model.loss_counts import LossCount, new_source

# A total expires from the store as a whole, so one source must not cover a long time.
_SOURCE_SECONDS = 3600


class LossCounter:
    """Keeps a running total of lost calls, which can be reported repeatedly and counts once.

    Any thread may add to `total`. One thread at a time reports it.
    """

    def __init__(self) -> None:
        self.total = 0
        self.confirmed = 0
        self._reported = 0
        self._source = ""
        self._renew_at = 0.0

    def report(self) -> LossCount | None:
        """Return the total to send to the store, or None if the store has it already.

        The caller sets `confirmed` once the total has arrived.
        """
        if self.total == self.confirmed:
            return None
        # An unconfirmed report may have arrived, so the source changes only after a confirmed one.
        if self._reported == self.confirmed and perf_counter() >= self._renew_at:
            self.total -= self.confirmed
            self.confirmed = 0
            self._source, self._renew_at = new_source(), perf_counter() + _SOURCE_SECONDS
        self._reported = self.total
        return LossCount(self._source, self._reported)
