"""A habit: a spike that came at about this time on both of the last two days.

A job that starts a few minutes earlier or later each night fits no profile, but is no news.
"""

import numpy as np
from numpy.typing import NDArray

from detectors.base import LARGEST_FLOAT32, Ints, Records, Residuals, Stage
from detectors.kernel import kernel
from detectors.rhythm import DAY

SLOTS, DAYS = 48, 3  # today and the two before
SPIKE = 3.0  # scales
LEEWAY = 1.3


@kernel
def _update(state: Records, points: Residuals, times: Ints, slots: int) -> NDArray[np.bool_]:
    habitual = np.zeros(len(times), np.bool_)
    for at, series in enumerate(points.series):
        own, residual = state[series], points.residuals[at]
        now = times[at] * slots // DAY
        for passed in range(max(own.slot + 1, now - DAYS * slots + 1), now + 1):
            own.peaks[0, passed % (DAYS * slots)] = own.peaks[1, passed % (DAYS * slots)] = 0
        own.slot = now
        peaks, size = own.peaks[int(residual < 0)], min(abs(residual), LARGEST_FLOAT32)
        if size > SPIKE * points.scales[at]:
            habitual[at] = True
            for days_ago in range(1, DAYS):
                nearby = 0.0
                for slot in range(now - days_ago * slots - 1, now - days_ago * slots + 2):
                    nearby = max(nearby, peaks[slot % (DAYS * slots)])
                habitual[at] &= size <= LEEWAY * nearby
        peaks[now % (DAYS * slots)] = max(peaks[now % (DAYS * slots)], size)
    return habitual


class Habit(Stage):
    RECORD = np.dtype([("slot", np.int64), ("peaks", np.float32, (2, DAYS * SLOTS))])

    def __init__(self, width: int) -> None:
        super().__init__()
        self._slots = min(SLOTS, DAY // width)

    def update(self, points: Residuals, times: Ints) -> NDArray[np.bool_]:
        if self._slots < 8:  # "About this time" would be most of the day.
            return np.zeros(len(times), np.bool_)
        return _update(self.state, points, times, self._slots)
