"""Spans of event time in which some of the stream was lost, as to Kafka's retention."""

import numpy as np

from monitor.engine.coverage import Settled
from monitor.engine.grid import Grid

Span = tuple[int, int]


class Holes:
    """One partition's loss uncovers the whole stream, since any series may have been in it."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._unended: dict[int, Span] = {}  # by partition
        self._ended: list[Span] = []

    def begin(self, partition: int, since: int, at_latest: int) -> None:
        self._unended[partition] = self._unended.get(partition, (since,))[0], at_latest

    def end(self, partition: int, next_event: int) -> None:
        if span := self._unended.pop(partition, None):
            self._ended.append((span[0], min(span[1], next_event)))

    def uncover(self, settled: Settled) -> Settled:
        if not self._unended and not self._ended:
            return settled
        starts, ends = self._grid.starts(settled.buckets), self._grid.starts(settled.buckets + 1)
        empty_from = self._grid.starts(settled.buckets - settled.empty_before)
        lost, empty_before = np.zeros_like(starts), settled.empty_before.copy()
        reached = int(empty_from[0])  # Overlapping holes count once.
        for since, until in sorted([*self._ended, *self._unended.values()]):
            if until > (since := max(since, reached)):
                lost += (np.minimum(ends, until) - np.maximum(starts, since)).clip(0)
                empty_before[(empty_from < until) & (since < starts)] = 0
                reached = until
        self._ended = [span for span in self._ended if span[1] > ends[-1]]
        coverage = np.minimum(settled.coverage, 1 - lost / (ends - starts))
        return Settled(settled.buckets, coverage, empty_before)

    def checkpoint(self) -> tuple[dict[int, Span], list[Span]]:
        return self._unended, self._ended

    def restore(self, stored: tuple[dict[int, Span], list[Span]]) -> None:
        self._unended = {at: (since, until) for at, (since, until) in stored[0].items()}
        self._ended = [(since, until) for since, until in stored[1]]
