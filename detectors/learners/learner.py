"""Runs one river model for each series."""

from abc import abstractmethod
from typing import Generic, TypeVar

import numpy as np

from detectors.base import Detector, Floats, Ints

TAIL = 512
Model = TypeVar("Model")


class Learner(Detector, Generic[Model]):
    """River models cannot be exported, so the stored state is the tail of their input.

    After a restart a model trains again on that tail, and may score a little differently.
    """

    RECORD = np.dtype([("seen", np.int64), ("tail", np.float32, TAIL)])

    def __init__(self, series: int = 1) -> None:
        super().__init__(series)
        self._models: dict[int, Model] = {}

    @abstractmethod
    def new_model(self) -> Model: ...

    @abstractmethod
    def step(self, model: Model, deviation: float, seen: int) -> float:
        """Score a deviation, then learn it. The model has had `seen` earlier ones."""

    def update(self, series: Ints, deviations: Floats) -> Floats:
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
