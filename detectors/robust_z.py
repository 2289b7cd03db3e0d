"""Robust z-score: (x − median) / (MAD / 0.6745), for one value far from the rest."""

import numpy as np

from detectors.base import Detector, Floats, Ints


class RobustZ(Detector):
    """The baseline has done the work: its deviation is this statistic."""

    RECORD = np.dtype([])
    LOWEST_PEAK = 2.5

    def update(self, series: Ints, deviations: Floats) -> Floats:
        return deviations
