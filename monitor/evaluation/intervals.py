"""95% intervals that take each incident and each false alarm as independent."""

from math import sqrt
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float] | tuple[None, None]


def wilson(successes: int, trials: int) -> Interval:
    """Unlike a bootstrap, it stays wide when a few trials all went one way.

    >>> [round(edge, 2) for edge in wilson(2, 2)]
    [0.34, 1.0]
    """
    if not trials:
        return None, None
    failures = trials - successes
    spread = _Z * sqrt(successes * failures / trials + _Z**2 / 4)
    low, high = ((successes + _Z**2 / 2 + side) / (trials + _Z**2) for side in (-spread, spread))
    return low if successes else 0.0, high if failures else 1.0


def f1_interval(caught: int, missed: int, false_alarms: int) -> Interval:
    """F1 = 2J / (1 + J), where J is a plain proportion: the catches among all three outcomes."""
    low, high = wilson(caught, caught + missed + false_alarms)
    if low is None or high is None:
        return None, None
    return 2 * low / (1 + low), 2 * high / (1 + high)
