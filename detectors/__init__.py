"""The numerics: one file for each method, arrays in and out.

Methods are registered by path, so that naming one in a config loads neither numba nor river.
"""

DETECTORS = {
    "ROBUST_DEVIATION": "detectors.robust_z:RobustZ",
    "EWMA_SHIFT": "detectors.ewma:Ewma",
    "CUSUM_SHIFT": "detectors.cusum:Cusum",
    "LOCAL_OUTLIER": "detectors.lof:LocalOutlier",
    "SHAPE": "detectors.shape:Shape",
    "LONG_SHAPE": "detectors.shape:LongShape",
    "FORECAST_ERROR": "detectors.forecast:ForecastError",
    "VOLATILITY": "detectors.volatility:Volatility",
    "STUCK": "detectors.stuck:Stuck",
}
TEXTBOOK_METHODS = ("ROBUST_DEVIATION", "EWMA_SHIFT", "CUSUM_SHIFT", "LOCAL_OUTLIER")

LEARNERS = {
    "HALF_SPACE_TREES": "detectors.learners.half_space_trees:HalfSpaceTrees",
    "ADWIN": "detectors.learners.adwin:Adwin",
    "HOLT_WINTERS": "detectors.learners.holt_winters:HoltWinters",
}

# These read all the metrics of a series at once.
JOINT_DETECTORS = {
    "JOINT_OUTLIER": "detectors.joint.lof:JointOutlier",
    "BROKEN_CORRELATION": "detectors.joint.correlation:BrokenCorrelation",
}
MOST_JOINT_METRICS = 100  # Their cost grows with the square of it.

JOINT_LEARNERS = {
    "ONE_CLASS_SVM": "detectors.learners.one_class_svm:OneClassSvm",
    "CLUSTER_DISTANCE": "detectors.learners.clusters:ClusterDistance",
}
