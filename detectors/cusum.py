"""Two-sided cumulative sum, for a small shift that lasts."""

import numpy as np

from detectors.base import Detector, Floats, Ints, Records
from detectors.kernel import kernel

TOLERANCE = 0.5
# A sum that has fallen this far from its peak starts again, or one spike would linger for days.
RESTART_AFTER_FALL = 4.0


@kernel
def cusum_step(up: float, down: float, deviation: float, tolerance: float) -> tuple[float, float]:
    """Accumulate small deviations that keep the same sign.

    >>> cusum_step(1.0, 0.0, deviation=1.5, tolerance=0.5)
    (2.0, 0.0)
    """
    return max(0.0, up + deviation - tolerance), min(0.0, down + deviation + tolerance)


@kernel
def _update(state: Records, series: Ints, deviations: Floats) -> Floats:
    sums = np.empty(len(series))
    for at in range(len(series)):
        own = state[series[at]]
        up, down = cusum_step(own.up, own.down, deviations[at], TOLERANCE)
        own.up = 0.0 if own.highest - up > RESTART_AFTER_FALL else up
        own.down = 0.0 if down - own.lowest > RESTART_AFTER_FALL else down
        own.highest = max(own.highest, own.up) if own.up else 0.0
        own.lowest = min(own.lowest, own.down) if own.down else 0.0
        sums[at] = own.up if own.up >= -own.down else own.down
    return sums


class Cusum(Detector):
    RECORD = np.dtype([(name, np.float64) for name in ("up", "down", "highest", "lowest")])
    LOWEST_PEAK = 4.0

    def update(self, series: Ints, deviations: Floats) -> Floats:
        return _update(self.state, series, deviations)
