"""The growth of a cumulative counter."""

import numpy as np

from monitor.engine.aggregates.base import Aggregate, Bins, Combine, Floats, Ints


class Increase(Aggregate):
    """Each reading is its own bin, so readings close in event-time order however they came."""

    combine = Combine.MAX
    grows_with_time = reads_a_counter = True

    def bin(self, values: Floats, times: Ints) -> Ints:
        return times

    def finish(self, bins: Bins) -> Floats:
        """The sum of the steps that are known, or NaN if none is."""
        known = np.logical_or.reduceat(~np.isnan(bins.values), bins.firsts)
        return np.where(known, np.add.reduceat(np.nan_to_num(bins.values), bins.firsts), np.nan)
