"""The combined score of a series, so that many metrics do not mean many false alarms.

evidence = Σ over the metrics of ln(1 + robust-z score, if positive)
bar      = 8 × the evidence's mean block peak on this series, but at most √metrics − 1

Where the metrics are calm, the bar stays under one signal's worth. Where one or another is always
spiking, it takes several together, or one very far out.
"""

import numpy as np

from detectors.base import Floats, Ints, Records, Stage
from detectors.kernel import kernel

BLOCK, BLOCKS = 24, 1000
MARGIN = 8.0
SLOW_SCORE = 10.0  # Sums grow without bound, so they stand in only up to here.


@kernel
def _bars(state: Records, series: Ints, evidence: Floats, highest: float) -> Floats:
    bars = np.empty(len(series))
    for at in range(len(series)):
        own = state[series[at]]
        bars[at] = min(MARGIN * own.mean_peak, highest)
        # An incident teaches no more than the bar, so it does not hide the next.
        own.peak, own.seen = max(own.peak, min(evidence[at], max(bars[at], 1.0))), own.seen + 1
        if own.seen % BLOCK == 0:
            own.mean_peak += (own.peak - own.mean_peak) / min(own.seen // BLOCK, BLOCKS)
            own.peak = 0.0
    return bars


class Combined(Stage):
    RECORD = np.dtype([("seen", np.int64), ("peak", np.float64), ("mean_peak", np.float64)])

    def update(self, series: Ints, z_scores: Floats, best: Floats) -> Floats:
        """A score for each point, on the scale of the methods': 1 is exactly at the bar.

        `z_scores` is by point and metric. `best` is the highest score of any method, which
        stands in for the evidence where one metric has moved too slowly for its z-score.
        """
        evidence = np.log1p(np.fmax(z_scores, 0)).sum(axis=1)
        bars = _bars(self.state, series, evidence, np.sqrt(z_scores.shape[1]) - 1)
        bars_reached = np.maximum(
            evidence, np.log1p(np.fmax(best, 0).clip(max=SLOW_SCORE))
        ) / np.maximum(bars, 1e-9)
        scores: Floats = 2 ** np.minimum(bars_reached, 60) - 1
        return scores
