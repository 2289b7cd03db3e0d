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
        return np.add.reduceat(bins.values, bins.firsts)
