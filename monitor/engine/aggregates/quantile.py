"""Quantiles from logarithmic bins."""

import numpy as np

from monitor.engine.aggregates.base import Aggregate, Bins, Combine, Floats, Ints

_BIN_WIDTH = np.log(1.01)
_SMALLEST = 1e-300


class Quantile(Aggregate):
    """Each bin is 1% wide and stands for its highest value, so a lone value stays exact."""

    combine = Combine.MAX

    def __init__(self, share: float) -> None:
        self.share = share

    def bin(self, values: Floats, times: Ints) -> Ints:
        magnitude = np.log(np.maximum(np.abs(values), _SMALLEST)) - np.log(_SMALLEST)
        return np.array(np.copysign(magnitude / _BIN_WIDTH, values), np.int64)

    def finish(self, bins: Bins) -> Floats:
        running = np.cumsum(bins.counts)
        before = running[bins.firsts] - bins.counts[bins.firsts]
        rank = self.share * (np.add.reduceat(bins.counts, bins.firsts) - 1)
        below, above = (
            bins.values[np.searchsorted(running, before + nearest(rank), side="right")]
            for nearest in (np.floor, np.ceil)
        )
        quantiles: Floats = below + (above - below) * (rank - np.floor(rank))
        return quantiles
