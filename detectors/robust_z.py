"""Robust z-score: (x − median) / (MAD / 0.6745), for one value far from the rest."""

import numpy as np

from detectors.base import Detector, Floats, Residuals


class RobustZ(Detector):
    """The baseline has done the work: its residual is this statistic, in the metric's units."""

    RECORD = np.dtype([])
    NOISE_PEAK, TEXTBOOK = 2.9, 3.5

    def update(self, points: Residuals) -> Floats:
        return points.residuals
