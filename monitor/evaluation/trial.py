"""One series set up for scoring: where scoring begins, and when an alarm catches each incident."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.engine.grid import Grid
from monitor.evaluation.history import FOREVER, History
from monitor.evaluation.leeway import Leeway, Length
from sinks.evaluations import Incident

Times = NDArray[np.int64]


class Target(NamedTuple):
    """An incident. An alarm catches it if `after` < raised_at ≤ `until`."""

    start: int
    end: int
    after: int
    until: int


@dataclass(frozen=True)
class Trial:
    grid: Grid
    span: tuple[int, int]
    starts: Times  # of the series' retained buckets
    targets: Sequence[Target]
    scored_from: int

    @property
    def scored_span(self) -> tuple[int, int]:
        return min(max(self.span[0], self.scored_from), self.span[1]), self.span[1]


def set_up(history: History, series: str, incidents: Sequence[Incident], leeway: Leeway) -> Trial:
    grid, span, starts = history.grid, history.spans[series], history.tape.starts(series)
    targets = [_target(start, end, leeway.slack, starts, grid) for _, start, end in incidents]
    scored_from = min(_warmed_up(length, span, starts, grid) for length in leeway.warm_up)
    return Trial(grid, span, starts, targets, scored_from)


def _target(start: int, end: int, slack: Length, starts: Times, grid: Grid) -> Target:
    after = start - slack.milliseconds - slack.buckets * grid.width
    until = grid.end_after(end + slack.milliseconds) + slack.buckets * grid.width
    if slack.buckets and len(starts) and starts[0] <= end and start < starts[-1] + grid.width:
        # A gap gives no chance to alarm, so it uses up no slack.
        first = int(np.searchsorted(starts, grid.start_of(grid.bucket_of(start))))
        last = int(np.searchsorted(starts, end, "right")) - 1
        after = min(after, int(starts[max(first - slack.buckets, 0)]))
        until = max(until, grid.end_after(int(starts[min(last + slack.buckets, len(starts) - 1)])))
    return Target(start, end, after, until)


def _warmed_up(length: Length, span: tuple[int, int], starts: Times, grid: Grid) -> int:
    if length.milliseconds:
        return span[0] + length.milliseconds
    # Buckets that retention has deleted are taken to have had no gaps.
    first = grid.bucket_of(span[0])
    deleted = grid.bucket_of(int(starts[0]) if len(starts) else span[1]) - first
    count = length.buckets + int(length.share * (deleted + len(starts)))
    if count == 0:
        return -FOREVER
    if count < deleted:
        return grid.start_of(first + count)
    return int(starts[count - deleted]) if count - deleted < len(starts) else span[1]
