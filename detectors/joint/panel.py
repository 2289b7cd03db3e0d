"""The joint methods and the combined score of one monitor, run together."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from detectors import JOINT_DETECTORS, JOINT_LEARNERS
from detectors.bank import Bank
from detectors.base import Floats, Ints
from detectors.calibration import Calibration, Statistics, block_length
from detectors.joint.base import JointDetector
from detectors.joint.combined import Combined

_LARGEST_DEVIATION = 1e6


class JointFindings(NamedTuple):
    scores: Floats  # by method and point; NaN where the method abstains
    leads: Ints  # likewise: the metric that contributed most
    combined: Floats


class JointPanel(Bank):
    def __init__(self, methods: Sequence[str], metrics: Sequence[str], width: int) -> None:
        self._metrics = list(metrics)
        paths = JOINT_DETECTORS | JOINT_LEARNERS
        self.methods: dict[str, JointDetector] = {
            name: resolve_name(paths[name])(len(metrics)) for name in methods
        }
        self._calibrations = {name: Calibration(block_length(width), False) for name in methods}
        self._combined = Combined()
        self.stages = {"combined": self._combined, **self.methods}
        self.stages |= {f"{name} +1": stage for name, stage in self._calibrations.items()}

    @property
    def layout(self) -> str:
        return f"{self._metrics} {super().layout}"

    def update(
        self, series: Ints, vectors: Floats, z_scores: Floats, best: Floats
    ) -> JointFindings:
        """The methods abstain on a vector that lacks a metric. See `Combined` for the rest."""
        rows = np.flatnonzero(~np.isnan(vectors).any(axis=1))
        whole = vectors[rows].clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
        scores = np.full((len(self.methods), len(series)), np.nan)
        leads, ones = np.zeros(scores.shape, np.int64), np.ones(len(rows))
        for at, (name, detector) in enumerate(self.methods.items()):
            values, leads[at, rows] = detector.update(series[rows], whole)
            statistics = Statistics(series[rows], values, detector.NOISE_PEAK * ones, ones)
            scores[at, rows] = self._calibrations[name].update(statistics)
        best = np.fmax(best, np.fmax.reduce(scores, axis=0, initial=np.nan))
        return JointFindings(scores, leads, self._combined.update(series, z_scores, best))
