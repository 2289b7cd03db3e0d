"""Generated series: healthy ones of several kinds, and incidents of a known size."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Values = NDArray[np.float64]
Make = Callable[[Generator, Values], Values]  # from times in days

BUCKETS_A_DAY = 288


def _wave(days: Values) -> Values:
    return np.sin(2 * np.pi * days)


def _wandering(rng: Generator, days: Values) -> Values:
    memory = 0.98 ** np.arange(400)
    return 100 + np.convolve(rng.normal(size=len(days) + len(memory) - 1), memory, "valid")


def _office(rng: Generator, days: Values) -> Values:
    working = (days % 7 < 5) & (days % 1 >= 9 / 24) & (days % 1 < 17 / 24)
    return rng.poisson(np.where(working, 1000, 100)).astype(float)


def _nightly_job(rng: Generator, days: Values) -> Values:
    starts = (2 + rng.uniform(-0.25, 0.25, int(days[-1]) + 1))[days.astype(int)] / 24
    running = (days % 1 >= starts) & (days % 1 < starts + 1 / 72)
    return rng.normal(100, 5, len(days)) + 200 * running


HEALTHY: dict[str, Make] = {
    "normal noise": lambda rng, days: rng.normal(100, 5, len(days)),
    "rare counts": lambda rng, days: rng.poisson(0.3, len(days)).astype(float),
    "daily cycle of counts": lambda rng, days: 1.0 * rng.poisson(200 + 180 * _wave(days)),
    "growth with a daily cycle": lambda rng, days: rng.normal(100 + 8 * days + 30 * _wave(days), 3),
    "office hours": _office,
    "nightly job, ±15 minutes": _nightly_job,
    "slow wandering": _wandering,
    "heavy tails (Student's t, 3)": lambda rng, days: 100 + 5 * rng.standard_t(3, len(days)),
    "skewed (log-normal, σ = 1)": lambda rng, days: rng.lognormal(4, 1, len(days)),
}

# Each turns the 48 buckets that follow two weeks of standard normal noise into an incident.
INCIDENT_BUCKETS = 48
_FIRST = np.arange(INCIDENT_BUCKETS) == 0
INCIDENTS: dict[str, Callable[[Values], Values]] = {
    "spike of 6σ": lambda noise: np.where(_FIRST, 6, noise),
    "spike of 8σ": lambda noise: np.where(_FIRST, 8, noise),
    "shift of 1σ": lambda noise: noise + 1,
    "shift of 1.5σ": lambda noise: noise + 1.5,
    "spread doubles": lambda noise: 2 * noise,
    "value sticks": lambda noise: np.full(INCIDENT_BUCKETS, noise[0] / 2),
}
