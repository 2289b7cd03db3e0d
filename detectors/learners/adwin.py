"""ADWIN: a window that is cut short when its older and newer parts have different means."""

import math

from river import drift

from detectors.learners.learner import Learner

WARM_UP = 32
_LARGEST_INPUT = 8.0  # One wild value would widen the test's bound for a long time.


class Adwin(Learner[drift.ADWIN]):
    """The statistic is the deviation from the window's mean where it is cut, and elsewhere 0."""

    NOISE_PEAK = 0.75

    def new_model(self) -> drift.ADWIN:
        return drift.ADWIN(clock=4)

    def step(self, model: drift.ADWIN, deviation: float, seen: int) -> float:
        before = model.estimation
        model.update(min(max(deviation, -_LARGEST_INPUT), _LARGEST_INPUT))
        if seen < WARM_UP:
            return math.nan
        return deviation - before if model.drift_detected else 0.0
