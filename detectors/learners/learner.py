"""Runs one river model for each series."""

from abc import abstractmethod
from typing import Generic, TypeVar

import numpy as np

from detectors.base import Detector, Floats, Residuals

TAIL = 512
_LARGEST_DEVIATION = 20.0  # A larger one would ring on in a model long after it had passed.
Model = TypeVar("Model")


class Learner(Detector, Generic[Model]):
    """River models cannot be exported, so the stored state is the tail of their input.

    After a restart a model trains again on that tail, and may score a little differently.
    """

    RECORD = np.dtype([("seen", np.int64), ("tail", np.float32, TAIL)])
    HAS_UNITS = False  # They get deviations in robust units, as most diverge on raw values.

    def __init__(self) -> None:
        super().__init__()
        self._models: dict[int, Model] = {}

    @abstractmethod
    def new_model(self) -> Model: ...

    @abstractmethod
    def step(self, model: Model, deviation: float, seen: int) -> float:
        """Score a deviation, then learn it. The model has had `seen` earlier ones."""

    def update(self, points: Residuals) -> Floats:
        series, scales = points.series, np.where(points.scales > 0, points.scales, 1)
        deviations = np.clip(points.residuals / scales, -_LARGEST_DEVIATION, _LARGEST_DEVIATION)
        statistics = np.empty(len(series))
        seen, tails = self.state["seen"], self.state["tail"]
        for at, (own, deviation) in enumerate(
            zip(series.tolist(), deviations.tolist(), strict=True)
        ):
            count = int(seen[own])
            if count == 0 or own not in self._models:
                self._models[own] = self._trained(np.roll(tails[own, :count], -count))
            statistics[at] = self.step(self._models[own], deviation, count)
            tails[own, count % TAIL] = deviation
            seen[own] += 1
        return statistics

    def _trained(self, tail: Floats) -> Model:
        model = self.new_model()
        for seen, deviation in enumerate(tail.tolist()):
            self.step(model, deviation, seen)
        return model
