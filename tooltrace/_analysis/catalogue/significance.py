"""Decides which of many differences between two sides are statistically significant.

Each test is Fisher's exact test, on how many of a side's trials were hits. The calls of one
conversation tend to fail together, so the counts are first divided by the design effect (Rao and
Scott). The significance level is then shared among only those tests whose counts are large enough
to reach it (Tarone's correction), so tools without a failure do not weaken the test of one that has
many.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from tooltrace._analysis.stats import fisher_p_value

# With fewer conversations than this, how much they differ cannot be estimated.
MIN_CONVERSATIONS = 5


class ClusteredCount(NamedTuple):
    """Hits among trials, and the sums over conversations that show how the hits cluster."""

    hits: int = 0
    trials: int = 0
    conversations: int = 0
    hits_squared: int = 0
    hits_by_trials: int = 0
    trials_squared: int = 0

    @property
    def rate(self) -> float | None:
        return self.hits / self.trials if self.trials else None

    def design_effect(self) -> float:
        """Return how many times the rate's variance exceeds that of independent trials."""
        rate = self.rate or 0
        if self.conversations < MIN_CONVERSATIONS or rate in (0, 1):
            return 1
        spread = self.hits_squared - 2 * rate * self.hits_by_trials + rate**2 * self.trials_squared
        spread *= self.conversations / (self.conversations - 1)
        return max(1, spread / (self.trials * rate * (1 - rate)))


def sums_sql(hits: str, trials: str) -> str:
    """Return the aggregates of a `ClusteredCount`, over rows of one conversation each."""
    terms = (hits, trials, f"least({trials}, 1)", f"{hits} * {hits}", f"{hits} * {trials}")
    return ", ".join(f"sum({term})" for term in (*terms, f"{trials} * {trials}"))


def are_significant(
    tests: Sequence[tuple[ClusteredCount, ClusteredCount]], alpha: float
) -> list[bool]:
    """Say for each pair whether its two rates differ, at a family-wise error rate of `alpha`.

    Each pair gets Fisher's exact test, and `alpha` is shared among them by Tarone's correction.
    """
    p_values = [_p_values(*test) for test in tests]
    shares = next(k for k in count(1) if sum(least <= alpha / k for _, least in p_values) <= k)
    return [p_value <= alpha / shares for p_value, _ in p_values]


def _p_values(one: ClusteredCount, other: ClusteredCount) -> tuple[float, float]:
    """Return the two-sided p-value, and the smallest one that these totals could give."""
    effect = max(one.design_effect(), other.design_effect())
    a, m, b, n = (round(number / effect) for number in (*one[:2], *other[:2]))
    if not (m and n):
        return 1, 1
    into_one, into_other = min(a + b, m), min(a + b, n)
    extremes = (
        _two_sided_p_value(into_one, m, a + b - into_one, n),
        _two_sided_p_value(a + b - into_other, m, into_other, n),
    )
    return _two_sided_p_value(a, m, b, n), min(extremes)


def _two_sided_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    more = fisher_p_value(hits, trials, other_hits, other_trials)
    fewer = fisher_p_value(other_hits, other_trials, hits, trials)
    return min(1, 2 * min(more, fewer))
