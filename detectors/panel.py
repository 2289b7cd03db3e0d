"""One metric's baseline and detectors, run together."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from detectors import DETECTORS, LEARNERS
from detectors.base import Detector, Floats, Ints, Records, Stage
from detectors.baseline import Baseline, Fit, Points
from detectors.calibration import Calibration

# Raise this when a record's meaning changes: stored state is then rebuilt from buckets.
STATE_VERSION = 1


class Verdicts(NamedTuple):
    fit: Fit
    scores: Floats  # by method and point; NaN where the method abstains
    statistics: Floats  # likewise; negative for a move down


class Panel:
    def __init__(self, methods: Sequence[str]) -> None:
        self._baseline = Baseline()
        self._stages: dict[str, Stage] = {"baseline": self._baseline}
        self._methods: list[tuple[Detector, Calibration]] = []
        for method in methods:
            detector = resolve_name((DETECTORS | LEARNERS)[method])()
            calibration = Calibration(detector.LOWEST_PEAK)
            self._methods.append((detector, calibration))
            self._stages |= {method: detector, f"{method} calibration": calibration}

    @property
    def layout(self) -> str:
        """A snapshot fits only a panel with the same layout."""
        return repr((STATE_VERSION, {name: s.RECORD.descr for name, s in self._stages.items()}))

    def update(self, points: Points) -> Verdicts:
        fit = self._baseline.update(points)
        ready = np.flatnonzero(~np.isnan(fit.deviations))
        series, deviations = points.series[ready], fit.deviations[ready]
        scores, statistics = np.full((2, len(self._methods), len(points.series)), np.nan)
        for row, (detector, calibration) in enumerate(self._methods):
            statistics[row, ready] = statistic = detector.update(series, deviations)
            scores[row, ready] = calibration.update(series, statistic)
        return Verdicts(fit, scores, statistics)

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
