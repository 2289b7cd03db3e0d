"""The aggregates that need only one bin."""

from math import inf

from monitor.engine.aggregates.base import Aggregate, Bins, Combine, Floats


class Sum(Aggregate):
    grows_with_time = zero_without_events = True

    def finish(self, bins: Bins) -> Floats:
        return bins.values


class Count(Sum):
    """Each event brings a 1."""

    counts_events = True
    limits = (0, inf)


class Mean(Aggregate):
    def finish(self, bins: Bins) -> Floats:
        return bins.values / bins.counts


class Share(Mean):
    """Each event brings a 0 or a 1."""

    counts_events = True
    limits = (0, 1)


class Min(Aggregate):
    combine = Combine.MIN

    def finish(self, bins: Bins) -> Floats:
        return bins.values


class Max(Min):
    combine = Combine.MAX
