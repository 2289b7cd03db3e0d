"""A detector, and the yardstick that turns its statistic into a score."""

from pkgutil import resolve_name

import numpy as np

from detectors import DETECTORS, LEARNERS
from detectors.base import Detector, Floats, Residuals, Stage
from detectors.calibration import LARGEST_SCORE, Calibration, Statistics, block_length


class Method:
    """A score of 1 is the default threshold, whether that is calibrated or from the textbook."""

    def __init__(self, name: str, width: int, textbook: bool) -> None:
        self.detector: Detector = resolve_name((DETECTORS | LEARNERS)[name])()
        self._textbook = self.detector.TEXTBOOK if textbook else None
        self.alone_at = 1.0 if self._textbook else self.detector.ALONE_AT
        self.stages: dict[str, Stage] = {name: self.detector}
        self._sides: dict[int, Calibration] = {}
        if not self._textbook:
            for side in (1, -1) if self.detector.SIGNED else (1,):
                self._sides[side] = Calibration(block_length(width), self.detector.LINGERS)
                self.stages[f"{name} {side:+}"] = self._sides[side]

    def score(self, points: Residuals, shrink: Floats) -> Floats:
        """On the side of the baseline where each point is. NaN while warming up."""
        detector = self.detector
        statistics, units = detector.update(points), detector.units(points)
        below = (points.residuals < 0) & detector.SIGNED
        if self._textbook:
            ratios = np.where(below, -statistics, statistics) / np.where(units > 0, units, np.inf)
            scaled: Floats = np.clip(ratios / self._textbook, 0, LARGEST_SCORE)
            return scaled
        if detector.IGNORES_RHYTHM or not detector.HAS_UNITS:
            shrink = np.ones(len(shrink))
        noise_peaks = detector.NOISE_PEAK * units
        scores = [
            calibration.update(Statistics(points.series, side * statistics, noise_peaks, shrink))
            for side, calibration in self._sides.items()
        ]
        return np.where(below, scores[-1], scores[0])
