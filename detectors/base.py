"""What every stage of detection has in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Records = NDArray[Any]

FLOAT_NOISE = 1e-9  # Sums differ in their last bits with the order of their terms.
LARGEST_FLOAT32 = 1e37  # What is kept in single precision is cut off here.


class Residuals(NamedTuple):
    """Points, set against their baseline. They may mix series, each in time order."""

    series: Ints
    values: Floats
    residuals: Floats  # the value less what was expected
    scales: Floats  # one robust standard deviation; 0 only for a value that stays constant
    errors: Floats  # the value less the forecast; NaN while the forecaster warms up
    error_scales: Floats


class Stage:
    """Keeps one plain record for each series. A record of zeros is a series never seen."""

    RECORD: np.dtype[Any]

    def __init__(self) -> None:
        self.state: Records = np.zeros(1, self.RECORD)

    def reserve(self, series: int) -> None:
        if series > len(self.state):
            grown = np.zeros(series + series // 4, self.RECORD)
            grown[: len(self.state)] = self.state
            self.state = grown


class Detector(Stage, ABC):
    """Turns residuals into one statistic. It scores a point before it learns it."""

    # Whether the statistic is negative for a move down. Each side is then calibrated alone.
    SIGNED: ClassVar[bool] = True
    # A statistic is in the metric's own units, so that its history outlasts changes of scale.
    HAS_UNITS: ClassVar[bool] = True
    # Whether one spike keeps it high for a while. It then signals only as it grows.
    LINGERS: ClassVar[bool] = False
    # How far above typical it peaks on plain noise, in robust units. Calibration's floor.
    NOISE_PEAK: ClassVar[float]
    # The usual fixed threshold in robust units, if there is one.
    TEXTBOOK: ClassVar[float | None] = None
    # Whether it reads values as they are, so that a rhythm changes nothing for it.
    IGNORES_RHYTHM: ClassVar[bool] = False
    # How many times the threshold raises an alarm with no second method. It is finite only for
    # a method that sees what no other does.
    ALONE_AT: ClassVar[float] = np.inf

    def units(self, points: Residuals) -> Floats:
        """What one robust unit is, in the statistic's own."""
        return points.scales if self.HAS_UNITS else np.ones(len(points.scales))

    @abstractmethod
    def update(self, points: Residuals) -> Floats:
        """The statistic for each point, NaN while warming up."""
