"""Half-space trees: random cuts of the value range, and how few recent values share a cell."""

import math

from river import anomaly

from detectors.learners.learner import Learner

WINDOW = 128
_LEAST_MASS = 1e-3


class HalfSpaceTrees(Learner[anomaly.HalfSpaceTrees]):
    """The statistic is 1 / √(the share of the greatest possible mass), which has no ceiling."""

    SIGNED = False
    NOISE_PEAK = 1.0

    def new_model(self) -> anomaly.HalfSpaceTrees:
        return anomaly.HalfSpaceTrees(n_trees=10, height=6, window_size=WINDOW, seed=0)

    def step(self, model: anomaly.HalfSpaceTrees, deviation: float, seen: int) -> float:
        features = {"x": 0.5 + math.atan(deviation / 8) / math.pi}  # The trees span 0 to 1.
        mass = 1 - model.score_one(features)
        model.learn_one(features)
        return 1 / math.sqrt(max(mass, _LEAST_MASS)) if seen >= WINDOW else math.nan
