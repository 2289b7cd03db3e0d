"""One metric's baseline, forecast and methods, run together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.bank import Bank
from detectors.base import Floats, Ints, Residuals
from detectors.baseline import Baseline, Fit, Points
from detectors.calibration import LOWEST_SCORE
from detectors.forecast import Forecast, Forecaster
from detectors.habit import FAINT, Habit
from detectors.method import Method
from detectors.rhythm import DAY

# On its first day a series cannot tell a slow shift from the morning. So until then, methods
# with a memory speak only of values that are this many scales out.
FIRST_DAY_SCALES = 3.0
LONGEST_FIRST_DAY = 1440  # buckets


class Findings(NamedTuple):
    """Of the points that the baseline was warm enough to judge."""

    rows: Ints  # which points those are
    fit: Fit
    forecast: Forecast
    scores: Floats  # by method and point; NaN where the method abstains
    habitual: NDArray[np.bool_]  # far out, but counted for less since that is usual at this time


class Panel(Bank):
    def __init__(self, methods: Sequence[str], width: int, textbook: bool = False) -> None:
        """`width` is a bucket's, in milliseconds."""
        self._baseline, self._forecaster, self._habit = Baseline(width), Forecaster(), Habit(width)
        self._first_day = min(DAY // width, LONGEST_FIRST_DAY)
        self._textbook = textbook
        self.methods = {name: Method(name, width, textbook) for name in methods}
        self.stages = {
            "baseline": self._baseline,
            "daily": self._baseline.daily,
            "weekly": self._baseline.weekly,
            "forecaster": self._forecaster,
            "habit": self._habit,
        }
        for method in self.methods.values():
            self.stages |= method.stages

    def update(self, points: Points) -> Findings:
        whole = self._baseline.update(points)
        rows = np.flatnonzero(~np.isnan(whole.expected))
        fit = Fit(*(column[rows] for column in whole))
        series, times = points.series[rows], points.times[rows]
        forecast = self._forecaster.update(series, times, fit.residuals, fit.scales)
        weights = self._habit.weights(series, times, fit.residuals, fit.scales)
        weights = np.ones(len(rows)) if self._textbook else weights
        tamed, errors = weights * fit.residuals, weights * (fit.residuals - forecast.predicted)
        residuals = Residuals(series, fit.values, tamed, fit.scales, errors, forecast.scales)
        unsure = (fit.ages < self._first_day) & (
            np.abs(fit.residuals) < FIRST_DAY_SCALES * fit.scales
        )
        scores = np.empty((len(self.methods), len(rows)))
        for row, method in enumerate(self.methods.values()):
            scores[row] = method.score(residuals, fit.shrink)
            if method.detector.LINGERS and not self._textbook:
                np.minimum(scores[row], LOWEST_SCORE, out=scores[row], where=unsure)
        habitual = (weights < 1) & (np.abs(fit.residuals) > FAINT * fit.scales)
        return Findings(rows, fit, forecast, scores, habitual)
