"""A one-class SVM: a boundary around the usual vectors, learned online."""

import math

import numpy as np
from river import anomaly

from detectors.learners.learner import JointLearner

WARM_UP = 64
WAVES = 48
_LEAST_SUPPORT = 0.05


class OneClassSvm(JointLearner[anomaly.OneClassSVM]):
    """River's is linear, so random Fourier features stand in for a Gaussian kernel.

    The statistic is the model's support for the baseline itself, over its support for the point.
    """

    NOISE_PEAK = 0.3

    def __init__(self, metrics: int) -> None:
        super().__init__(metrics)
        width = 3 * math.sqrt(metrics + 1)
        self._waves = np.random.default_rng(0).normal(0, 1 / width, (WAVES, metrics))
        self._centre = self._features([0.0] * metrics)

    def new_model(self) -> anomaly.OneClassSVM:
        return anomaly.OneClassSVM(nu=0.1)

    def step(self, model: anomaly.OneClassSVM, deviation: list[float], seen: int) -> float:
        features = self._features(deviation)
        own, most = (model.score_one(each) + model.intercept for each in (features, self._centre))
        model.learn_one(features)
        return 1 / max(own / most, _LEAST_SUPPORT) if seen >= WARM_UP and most > 0 else math.nan

    def _features(self, vector: list[float]) -> dict[int, float]:
        angles = self._waves @ vector
        return dict(enumerate((np.append(np.cos(angles), np.sin(angles)) / WAVES**0.5).tolist()))
