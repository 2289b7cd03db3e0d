"""What is usual for a series: the median of a trailing window, and the spread around it."""

from typing import NamedTuple

import numpy as np

from detectors.base import FLOAT_NOISE, Floats, Ints, Records, Stage
from detectors.kernel import kernel
from detectors.sorted_window import kth_distance, ordered, push, window_fields

WINDOW = 512
WARM_UP = 12
# A constant has no spread to measure by, so any step away from it counts as this many units.
LEFT_A_CONSTANT = 30.0


class Points(NamedTuple):
    """Values to judge."""

    series: Ints
    values: Floats
    coverage: Floats  # the share of the true value that `values` may hold; 1 if it is whole
    samples: Floats  # how many events an estimate rests on; 1 if that does not matter


class Fit(NamedTuple):
    """How each point stands against its baseline. All NaN while warming up."""

    expected: Floats
    residuals: Floats
    scales: Floats
    constant: Floats  # 1 where the history is constant, and the scale only a stand-in


@kernel
def median_and_scale(values: Floats) -> tuple[float, float]:
    """The scale is MAD / 0.6745, or else the sample standard deviation, or else 0.

    >>> median_and_scale(np.array([-5.0, 0.0, 0.6745]))
    (0.0, 1.0)
    >>> median_and_scale(np.array([0.0, 0.0, 0.0, 2.0]))[1] > 0
    True
    """
    low, high = (len(values) - 1) // 2, len(values) // 2
    median = (values[low] + values[high]) / 2
    noise = FLOAT_NOISE * abs(median)
    mad = (kth_distance(values, median, low + 1) + kth_distance(values, median, high + 1)) / 2
    if mad > noise:
        return median, mad / 0.6745
    if values[-1] - values[0] > 2 * noise:
        return median, values.std() * np.sqrt(len(values) / (len(values) - 1))
    return median, 0.0


@kernel
def allow_for_coverage(value: float, coverage: float, expected: float) -> float:
    """The whole bucket held between `value` and `value / coverage`. Take the least surprising.

    >>> allow_for_coverage(90.0, 0.8, expected=100.0), allow_for_coverage(40.0, 0.8, 100.0)
    (100.0, 50.0)
    """
    whole = value / coverage
    return min(max(expected, min(value, whole)), max(value, whole))


@kernel
def _fit(state: Records, points: Points, fit: Fit) -> None:
    for at, series in enumerate(points.series):
        own, value, samples = state[series], points.values[at], points.samples[at]
        if own.seen >= WARM_UP:
            median, scale = median_and_scale(ordered(own))
            value = allow_for_coverage(value, points.coverage[at], median)
            # An estimate from a quarter of the usual events is twice as noisy.
            weight = np.sqrt(min(1.0, samples / own.usual_samples))
            residual = weight * (value - median)
            if abs(residual) <= FLOAT_NOISE * abs(median):
                residual = 0.0
            fit.expected[at], fit.residuals[at], fit.constant[at] = median, residual, scale == 0
            fit.scales[at] = scale or abs(residual) / LEFT_A_CONSTANT
        push(own, value)
        own.usual_samples += (samples - own.usual_samples) / min(own.seen, WINDOW)


class Baseline(Stage):
    RECORD = np.dtype([*window_fields(WINDOW, np.float64), ("usual_samples", np.float64)])

    def update(self, points: Points) -> Fit:
        fit = Fit(*np.full((len(Fit._fields), len(points.series)), np.nan))
        _fit(self.state, points, fit)
        return fit
