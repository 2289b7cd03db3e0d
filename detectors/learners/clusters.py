"""Online k-means: how far a vector is from the nearest of the series' usual states."""

import math

from river import cluster

from detectors.learners.learner import JointLearner

WARM_UP = 64


class ClusterDistance(JointLearner[cluster.KMeans]):
    NOISE_PEAK = 1.5

    def new_model(self) -> cluster.KMeans:
        return cluster.KMeans(n_clusters=5, halflife=0.02, seed=0)

    def step(self, model: cluster.KMeans, deviation: list[float], seen: int) -> float:
        features = dict(enumerate(deviation))
        centre = model.centers[model.predict_one(features)]
        distance = math.dist(deviation, [centre[metric] for metric in features])
        model.learn_one(features)
        return distance if seen >= WARM_UP else math.nan
