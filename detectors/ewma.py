"""Exponentially weighted moving average: S = λx + (1 − λ)S, for a level that has moved."""

import numpy as np

from detectors.base import Detector, Floats, Ints, Records
from detectors.kernel import kernel

SMOOTHING = 0.2


@kernel
def ewma_step(average: float, deviation: float, smoothing: float) -> float:
    """
    >>> ewma_step(1.0, deviation=3.0, smoothing=0.25)
    1.5
    """
    return smoothing * deviation + (1 - smoothing) * average


@kernel
def _update(state: Records, series: Ints, deviations: Floats) -> Floats:
    averages = np.empty(len(series))
    for at in range(len(series)):
        own = state[series[at]]
        own.average = averages[at] = ewma_step(own.average, deviations[at], SMOOTHING)
    return averages


class Ewma(Detector):
    RECORD = np.dtype([("average", np.float64)])
    LOWEST_PEAK = 0.75

    def update(self, series: Ints, deviations: Floats) -> Floats:
        return _update(self.state, series, deviations)
