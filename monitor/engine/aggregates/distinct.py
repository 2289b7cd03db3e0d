"""Distinct values, from the lowest of their hashes."""

import numpy as np

from monitor.engine.aggregates.base import Aggregate, Bins, Combine, Floats, Ints

_KEPT = 4096


class Distinct(Aggregate):
    """Exact below k = 4,096 values. Past that (k − 1) / the kth lowest hash, good to 1.6%."""

    combine = Combine.MAX
    grows_with_time = zero_without_events = counts_events = True
    limits = (0, np.inf)
    max_bins = _KEPT

    def bin(self, values: Floats, times: Ints) -> Ints:
        return (values * 2**53).astype(np.int64)

    def finish(self, bins: Bins) -> Floats:
        distinct = bins.sizes.astype(np.float64)
        full = distinct >= _KEPT
        distinct[full] = np.round((_KEPT - 1) / bins.values[bins.firsts[full] + _KEPT - 1])
        return distinct
