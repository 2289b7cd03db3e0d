"""Puts every statistic on one scale, by comparing it with its own history on the series.

score = (s − P) / (P − M), where M is the statistic's typical size and P its ordinary peak.
So 0 is a peak like many before, and 1 is as far beyond those as they are beyond typical.
"""

import numpy as np

from detectors.base import Floats, Ints, Records, Stage
from detectors.kernel import kernel

BLOCK = 24
BLOCKS = 170
# P is the 8th highest block peak, so that seven incidents hide nothing.
PEAK_RANK = 8
# An incident leaves one peak for every few blocks that it fills.
BLOCKS_PER_INCIDENT = 4
INCIDENT_SCORE = 1.0


@kernel
def ordinary_peak(peaks: Floats) -> float:
    """The 8th highest peak, or the edge of the top tenth while there are few.

    >>> ordinary_peak(np.arange(30.0)), ordinary_peak(np.arange(100.0))
    (26.0, 92.0)
    """
    return float(np.sort(peaks)[-min(PEAK_RANK, 1 + len(peaks) // 10)])


@kernel
def _calibrate(state: Records, series: Ints, statistics: Floats, lowest_peak: float) -> Floats:
    scores = np.full(len(series), np.nan)
    for at in range(len(series)):
        own, size = state[series[at]], abs(statistics[at])
        if np.isnan(size):
            continue
        if own.blocks:
            # A short history understates the peaks, so it must be beaten by more.
            spread = max(own.peak - own.typical, own.peak / 4)
            scores[at] = (size - own.peak) / spread / (1 + 2 / own.blocks)
            own.in_incident |= scores[at] > INCIDENT_SCORE
        own.seen += 1
        usual_part = min(size, own.peak) if own.blocks else size
        own.typical += (usual_part - own.typical) / min(own.seen, BLOCK * BLOCKS)
        own.block_peak = max(own.block_peak, size)
        if own.seen % BLOCK == 0:
            if not own.in_incident or own.incident_blocks % BLOCKS_PER_INCIDENT == 0:
                own.peaks[own.blocks % BLOCKS] = own.block_peak
                own.blocks += 1
                own.peak = max(ordinary_peak(own.peaks[: own.blocks]), lowest_peak)
            own.incident_blocks = own.incident_blocks + 1 if own.in_incident else 0
            own.block_peak, own.in_incident = 0.0, False
    return scores


class Calibration(Stage):
    RECORD = np.dtype(
        [
            ("seen", np.int64),
            ("blocks", np.int64),
            ("typical", np.float64),
            ("peak", np.float64),
            ("block_peak", np.float64),
            ("peaks", np.float32, BLOCKS),
            ("incident_blocks", np.int32),
            ("in_incident", np.bool_),
        ],
        align=True,
    )

    def __init__(self, lowest_peak: float, series: int = 1) -> None:
        super().__init__(series)
        self._lowest_peak = lowest_peak

    def update(self, series: Ints, statistics: Floats) -> Floats:
        """Scores, NaN until one block has been seen."""
        return _calibrate(self.state, series, statistics, self._lowest_peak)
