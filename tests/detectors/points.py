"""Small ways to call the stages with one series."""

import numpy as np

from detectors.base import Residuals
from detectors.baseline import Points

MINUTE = 60_000


def residuals(values, scale=1.0):
    values = np.asarray(values, float)
    return Residuals(np.zeros(len(values), np.int64), values, values, np.full(len(values), scale))


def points(values, series=None, coverage=1.0, samples=1.0):
    size = len(values)
    series = np.zeros(size, np.int64) if series is None else np.asarray(series)
    columns = (np.full(size, column, float) for column in (values, coverage, samples))
    return Points(series, *columns)
