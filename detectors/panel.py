"""One metric's baseline and detectors, run together."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from detectors import DETECTORS, LEARNERS
from detectors.base import Detector, Floats, Ints, Records, Residuals, Stage
from detectors.baseline import Baseline, Fit, Points
from detectors.calibration import Calibration

# Raise this when a record's meaning changes: stored state is then rebuilt from buckets.
STATE_VERSION = 1

_HALF_A_DAY = 12 * 3_600_000


class Verdicts(NamedTuple):
    fit: Fit
    scores: Floats  # by method and point, on the side where the point is; NaN if it abstains


class _Method:
    def __init__(self, name: str, block: int) -> None:
        self.detector: Detector = resolve_name((DETECTORS | LEARNERS)[name])()
        self._up = Calibration(block, self.detector.LINGERS)
        self._down = Calibration(block, self.detector.LINGERS) if self.detector.SIGNED else None
        stages = {name: self.detector, f"{name} up": self._up, f"{name} down": self._down}
        self.stages = {name: stage for name, stage in stages.items() if stage}

    def score(self, points: Residuals) -> Floats:
        detector = self.detector
        statistics = detector.update(points)
        units = points.scales if detector.HAS_UNITS else np.ones(len(statistics))
        scores = self._up.update(points.series, statistics, detector.NOISE_PEAK * units)
        if self._down is None:
            return scores
        below = self._down.update(points.series, -statistics, detector.NOISE_PEAK * units)
        return np.where(points.residuals < 0, below, scores)


class Panel:
    def __init__(self, methods: Sequence[str], width: int) -> None:
        """`width` is the milliseconds between points."""
        # Wide buckets would take months to build a history from blocks of 24.
        block = min(max(_HALF_A_DAY // width, 12), 24)
        self._baseline = Baseline()
        self._methods = [_Method(name, block) for name in methods]
        self._stages: dict[str, Stage] = {"baseline": self._baseline}
        for method in self._methods:
            self._stages |= method.stages

    @property
    def layout(self) -> str:
        """A snapshot fits only a panel with the same layout."""
        return repr((STATE_VERSION, {name: s.RECORD.descr for name, s in self._stages.items()}))

    def update(self, points: Points) -> Verdicts:
        fit = self._baseline.update(points)
        ready = np.flatnonzero(~np.isnan(fit.expected))
        columns = fit.expected + fit.residuals, fit.residuals, fit.scales
        residuals = Residuals(points.series[ready], *(column[ready] for column in columns))
        scores = np.full((len(self._methods), len(points.series)), np.nan)
        for row, method in enumerate(self._methods):
            scores[row, ready] = method.score(residuals)
        return Verdicts(fit, scores)

    def reserve(self, series: int) -> None:
        for stage in self._stages.values():
            stage.reserve(series)

    def forget(self, series: Ints) -> None:
        for stage in self._stages.values():
            stage.state[series] = np.zeros(1, stage.RECORD)

    def snapshot(self, series: Ints) -> dict[str, Records]:
        return {name: stage.state[series] for name, stage in self._stages.items()}

    def restore(self, series: Ints, snapshot: Mapping[str, Records]) -> None:
        for name, stage in self._stages.items():
            stage.state[series] = snapshot[name]
