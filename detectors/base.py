"""What every stage of detection has in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Records = NDArray[Any]


class Stage:
    """Keeps one plain record for each series. A record of zeros is a series never seen.

    Points come as columns. They may mix series, as long as each series is in time order.
    """

    RECORD: ClassVar[np.dtype[Any]]

    def __init__(self, series: int = 1) -> None:
        self.state: Records = np.zeros(series, self.RECORD)

    def reserve(self, series: int) -> None:
        if series > len(self.state):
            grown = np.zeros(series + series // 4, self.RECORD)
            grown[: len(self.state)] = self.state
            self.state = grown


class Detector(Stage, ABC):
    """Turns deviations from the baseline into one statistic. It scores before it learns."""

    # Calibration never takes a series' ordinary peaks to be lower than this.
    LOWEST_PEAK: ClassVar[float]

    @abstractmethod
    def update(self, series: Ints, deviations: Floats) -> Floats:
        """The statistic, negative for a move down, and NaN while warming up."""
