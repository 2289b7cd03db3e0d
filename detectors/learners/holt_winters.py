"""Holt-Winters: a forecast from a smoothed level and trend."""

import math

from river import time_series

from detectors.learners.learner import Learner

WARM_UP = 12


class HoltWinters(Learner[time_series.HoltWinters]):
    """The statistic is the error of the forecast for one bucket ahead."""

    NOISE_PEAK = 3.0

    def new_model(self) -> time_series.HoltWinters:
        return time_series.HoltWinters(alpha=0.2, beta=0.05)

    def step(self, model: time_series.HoltWinters, deviation: float, seen: int) -> float:
        forecast: float = model.forecast(horizon=1)[0] if seen >= WARM_UP else math.nan
        model.learn_one(deviation)
        return deviation - forecast
