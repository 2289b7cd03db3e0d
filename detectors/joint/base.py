"""What the joint methods have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from detectors.base import Floats, Ints, Stage


class JointDetector(Stage, ABC):
    """Reads vectors of residuals in robust units. It scores a vector before it learns it."""

    # As for `Detector`. The statistic has no sign and no units.
    NOISE_PEAK: ClassVar[float]
    ALONE_AT: ClassVar[float] = np.inf

    @abstractmethod
    def __init__(self, metrics: int) -> None:
        super().__init__()

    @abstractmethod
    def update(self, series: Ints, vectors: Floats) -> tuple[Floats, Ints]:
        """The statistic, NaN while warming up, and the metric that contributed most to it."""
