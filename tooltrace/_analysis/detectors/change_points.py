"""Change-point detection: finds where a series of buckets steps up, and where it falls again.

Each possible split is scored by its likelihood, and the best is tested with a Bonferroni correction
for the splits that were tried. Several steps are found by binary segmentation.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import log, sqrt
from typing import NamedTuple

from tooltrace._analysis.stats import fisher_p_value, normal_p_value

# Neighbouring splits give nearly the same answer, so they count as at most this many comparisons.
_INDEPENDENT_SPLITS = 40


class Sums(NamedTuple):
    """The count, sum and sum of squares of a value that each call has.

    The value is 1 or 0 for a rate, or the logarithm of the duration for latency.
    """

    calls: int
    total: float
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.calls

    @property
    def variance(self) -> float:
        return max(self.squares / self.calls - self.mean**2, 0.0)


class StepTest(NamedTuple):
    """How to find and test a step in one kind of value, such as failures or latency."""

    # The fewest calls on either side of a step.
    min_calls: int
    # How well a split explains the values, from the calls and total of each side.
    fit: Callable[[int, float, int, float], float]
    # The p-value of the first group being so much higher than the second.
    p_value: Callable[[Sums, Sums], float]
    # Whether the first group is higher by enough to matter.
    matters: Callable[[Sums, Sums], bool]


class StepChange(NamedTuple):
    """A step up in a series, with the sums before it and while it lasted."""

    # The first bucket that is high, and the first that is low again, if any.
    start: int
    end: int | None
    before: Sums
    during: Sums


class StepSearch:
    """Searches one series of buckets for steps. A range of buckets excludes its `last`."""

    def __init__(
        self, buckets: Sequence[Sums], test: StepTest, is_significant: Callable[[float], bool]
    ) -> None:
        self._test = test
        self._is_significant = is_significant
        self._length = len(buckets)
        self._comparisons = min(len(buckets), _INDEPENDENT_SPLITS)
        self._calls = [0, *accumulate(bucket.calls for bucket in buckets)]
        self._totals = [0.0, *accumulate(bucket.total for bucket in buckets)]
        self._squares = [0.0, *accumulate(bucket.squares for bucket in buckets)]

    def clearest_step(self) -> StepChange | None:
        """Return the clearest rise, if it is both significant and large."""
        length = self._length
        start = self._best_split(0, length, rising=True)
        end = None if start is None else self._find_fall(start)
        if end is None and (start is None or not self._is_rise(start, length, self._comparisons)):
            # An episode early in the period shows first as a fall.
            end = self._find_fall(0)
            start = None
        if end is not None:
            start = self._best_split(0, end, rising=True)
            if start is None or not self._is_rise(start, end, self._comparisons**2):
                return None
        if start is None:
            return None
        before, during = self._sums(0, start), self._sums(start, end or length)
        if end is not None and self._is_higher(self._sums(end, length), before, 1):
            # It eased, but is still worse than it was.
            end, during = None, self._sums(start, length)
        return StepChange(start, end, before, during)

    def latest_step(self) -> tuple[int, StepChange] | None:
        """Return the latest rise, and the bucket from which the level before it had held."""
        edges = [0, *self._change_points(0, self._length), self._length]
        levels = [self._sums(*pair) for pair in pairwise(edges)]
        rises = [at for at in range(1, len(levels)) if levels[at].mean > levels[at - 1].mean]
        if not rises:
            return None
        high = rises[-1]
        # The bucket in which a rise begins is high only in part, and is no level of its own.
        if high - 1 in rises and edges[high] - edges[high - 1] == 1:
            high -= 1
        start, before = edges[high], levels[high - 1]
        lower = (
            at for at in range(high + 1, len(levels)) if not self._is_higher(levels[at], before, 1)
        )
        end = next((edges[at] for at in lower), None)
        during = self._sums(start, end or self._length)
        if not self._is_higher(during, before, self._comparisons):
            return None
        return edges[high - 1], StepChange(start, end, before, during)

    def _change_points(self, first: int, last: int) -> list[int]:
        """Return each index in this range at which the level moves, by binary segmentation."""
        moves = []
        for rising in (True, False):
            if at := self._best_split(first, last, rising=rising):
                left, right = self._sums(first, at), self._sums(at, last)
                if self._is_higher(
                    *((right, left) if rising else (left, right)), self._comparisons
                ):
                    moves.append((self._test.fit(*left[:2], *right[:2]), at))
        if not moves:
            return []
        _, at = max(moves)
        return [*self._change_points(first, at), at, *self._change_points(at, last)]

    def _is_rise(self, start: int, end: int, comparisons: int) -> bool:
        """Say whether the buckets from `start` to `end` are higher than all those before."""
        return self._is_higher(self._sums(start, end), self._sums(0, start), comparisons)

    def _find_fall(self, start: int) -> int | None:
        """Return the index after `start` at which the level clearly falls, if it does."""
        end = self._best_split(start, self._length, rising=False)
        if end is None:
            return None
        high, low = self._sums(start, end), self._sums(end, self._length)
        return end if self._is_higher(high, low, self._comparisons) else None

    def _is_higher(self, high: Sums, low: Sums, comparisons: int) -> bool:
        """Say whether `high` is above `low` by a margin that is both large and significant."""
        test = self._test
        return test.matters(high, low) and self._is_significant(
            test.p_value(high, low) * comparisons
        )

    def _best_split(self, first: int, last: int, *, rising: bool) -> int | None:
        """Return the index in this range at which a rise or fall fits best, without a test."""
        calls, totals, fit = self._calls, self._totals, self._test.fit
        least = self._test.min_calls
        best, best_fit = None, float("-inf")
        for at in range(first + 1, last):
            left, right = calls[at] - calls[first], calls[last] - calls[at]
            if left < least or right < least:
                continue
            left_total, right_total = totals[at] - totals[first], totals[last] - totals[at]
            if (right_total * left > left_total * right) == rising:
                quality = fit(left, left_total, right, right_total)
                # Ties go to the later split, so that a step starts at a bucket with calls.
                if quality >= best_fit:
                    best, best_fit = at, quality
        return best

    def _sums(self, first: int, last: int) -> Sums:
        """Return the sums of the buckets from `first` up to, but not including, `last`."""
        return Sums(
            self._calls[last] - self._calls[first],
            self._totals[last] - self._totals[first],
            self._squares[last] - self._squares[first],
        )


def has_odds_ratio(high: Sums, low: Sums, factor: float) -> bool:
    """Say whether the odds of failing in `high` are at least `factor` times those in `low`."""
    return high.mean * (1 - low.mean) >= factor * low.mean * (1 - high.mean)


def binomial_fit(left: int, left_hits: float, right: int, right_hits: float) -> float:
    """Return the log-likelihood of a split, if each side has a failure rate of its own."""
    return _log_likelihood(left_hits, left) + _log_likelihood(right_hits, right)


def rates_p_value(high: Sums, low: Sums) -> float:
    """Return the p-value of Fisher's exact test that `high` has the higher rate."""
    return fisher_p_value(round(high.total), high.calls, round(low.total), low.calls)


def least_squares_fit(left: int, left_total: float, right: int, right_total: float) -> float:
    """Return a score that grows as a split leaves less squared error around its two means."""
    return left_total**2 / left + right_total**2 / right


def means_p_value(high: Sums, low: Sums) -> float:
    """Return the p-value of a one-sided t-test that `high` has the higher mean.

    Each side's variance is taken to be at least the pooled one, so that a few outliers cannot
    decide. Wallace's approximation turns t into a z-score.
    """
    freedom = high.calls + low.calls - 2
    pooled = (high.variance * high.calls + low.variance * low.calls) / freedom
    error = sum(max(side.variance, pooled, 1e-9) / side.calls for side in (high, low))
    t_squared = (high.mean - low.mean) ** 2 / error
    return normal_p_value(sqrt((freedom - 0.5) * log(1 + t_squared / freedom)))


def _log_likelihood(hits: float, trials: int) -> float:
    """Return the binomial log-likelihood of a count at its own rate."""
    if not 0 < hits < trials:
        return 0.0
    return hits * log(hits / trials) + (trials - hits) * log(1 - hits / trials)
