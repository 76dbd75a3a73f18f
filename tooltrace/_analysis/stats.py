"""The statistics that the analysis shares: a confidence bound, and one-sided p-values."""

from math import erfc, exp, lgamma, log, log1p, sqrt

_Z = 1.96  # Two-sided 95%.
_NEGLIGIBLE = 1e-12


def ratio(part: float | None, whole: float) -> float | None:
    """Return `part / whole`, or None if the part is unknown or the whole is zero."""
    return part / whole if whole and part is not None else None


def wilson_lower_bound(hits: int, trials: int) -> float:
    """Return the lower end of a rate's 95% Wilson score interval, with continuity correction.

    Without the correction, two failures in two would outrank 300 in 1,000.
    """
    if hits == 0:
        return 0.0
    corrected = hits - 0.5
    spread = _Z * sqrt(corrected * (trials - corrected) / trials + _Z**2 / 4)
    return max(0.0, (corrected + _Z**2 / 2 - spread) / (trials + _Z**2))


def binomial_p_value(hits: int, trials: int, rate: float) -> float:
    """Return the binomial probability of `hits` or more in `trials`, at the true rate `rate`."""
    if hits <= 0 or rate >= 1:
        return 1.0
    if hits > trials or rate <= 0:
        return 0.0
    if hits < (trials + 1) * rate - 1:
        # Terms shrink away from the mode, so sum whichever tail does not hold it.
        return 1 - binomial_p_value(trials - hits + 1, trials, 1 - rate)
    term = exp(_log_choose(trials, hits) + hits * log(rate) + (trials - hits) * log1p(-rate))
    total = term
    for count in range(hits, trials):
        term *= (trials - count) / (count + 1) * rate / (1 - rate)
        total += term
        if term <= total * _NEGLIGIBLE:
            break
    return min(total, 1.0)


def fisher_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """Return the p-value of Fisher's exact test that the first group has the higher rate.

    It is one-sided, and is 1 if the first group's rate is not the higher.
    """
    if hits * other_trials <= other_hits * trials:
        return 1.0
    all_hits = hits + other_hits
    term = total = exp(
        _log_choose(trials, hits)
        + _log_choose(other_trials, other_hits)
        - _log_choose(trials + other_trials, all_hits)
    )
    for count in range(hits, min(trials, all_hits)):
        left = all_hits - count
        term *= (trials - count) * left / ((count + 1) * (other_trials - left + 1))
        total += term
        if term <= total * _NEGLIGIBLE:
            break
    return min(total, 1.0)


def normal_p_value(deviations: float) -> float:
    """Return the one-sided p-value of a z-score: the upper tail of the normal distribution."""
    return erfc(deviations / sqrt(2)) / 2


def _log_choose(total: int, chosen: int) -> float:
    """Return the logarithm of the binomial coefficient."""
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
