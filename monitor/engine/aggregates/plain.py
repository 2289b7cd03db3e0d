"""The aggregates that need only one bin."""

from monitor.engine.aggregates.base import Aggregate, Bins, Combine, Floats


class Sum(Aggregate):
    """Also `count`, whose events each bring a 1."""

    grows_with_time = zero_without_events = True

    def finish(self, bins: Bins) -> Floats:
        return bins.values


class Mean(Aggregate):
    """Also `share`, whose events each bring a 0 or a 1."""

    def finish(self, bins: Bins) -> Floats:
        return bins.values / bins.counts


class Min(Aggregate):
    combine = Combine.MIN

    def finish(self, bins: Bins) -> Floats:
        return bins.values


class Max(Min):
    combine = Combine.MAX
