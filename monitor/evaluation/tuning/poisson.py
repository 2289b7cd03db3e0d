"""The exact (Garwood) 95% interval of a count."""

import numpy as np


def poisson_interval(count: int) -> tuple[float, float]:
    """
    >>> [[round(end, 2) for end in poisson_interval(count)] for count in (0, 10)]
    [[0.0, 3.69], [4.8, 18.39]]
    """
    return _mean_with(count - 1, 0.975) if count else 0.0, _mean_with(count, 0.025)


def _mean_with(count: int, chance: float) -> float:
    """The mean at which a count of at most `count` has this chance."""
    counts = np.arange(count + 1)
    log_factorials = np.cumsum(np.log(np.maximum(counts, 1)))
    low, high = 0.0, 2.0 * count + 10
    for _ in range(50):
        mean = (low + high) / 2
        at_most = np.exp(counts * np.log(mean) - mean - log_factorials).sum()
        low, high = (mean, high) if at_most > chance else (low, mean)
    return low
