"""Volatility: the smoothed size of the steps between buckets, for a series that turns jumpy."""

import numpy as np

from detectors.base import Detector, Floats, Records, Residuals
from detectors.ewma import ewma_step
from detectors.kernel import kernel

SMOOTHING = 0.1


@kernel
def _update(state: Records, points: Residuals) -> Floats:
    sizes = np.empty(len(points.series))
    for at, series in enumerate(points.series):
        own, residual = state[series], points.residuals[at]
        own.size = sizes[at] = ewma_step(own.size, abs(residual - own.previous), SMOOTHING)
        own.previous = residual
    return sizes


class Volatility(Detector):
    RECORD = np.dtype([("size", np.float64), ("previous", np.float64)])
    SIGNED, LINGERS = False, True
    ALONE_AT = 2.0
    NOISE_PEAK = 0.35

    def update(self, points: Residuals) -> Floats:
        return _update(self.state, points)
