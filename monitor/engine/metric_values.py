"""From closed summaries to each metric's value, for each row of a roll call."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from monitor.engine.aggregates import Aggregate
from monitor.engine.aggregates.base import Bins, Floats, Ints
from monitor.engine.counters import Counters
from monitor.engine.pieces import ChangedPieces, Pieces, pack, unpack
from monitor.engine.roster import RollCall
from monitor.engine.summaries import Summary, number_groups


class Values(NamedTuple):
    values: Floats  # NaN where there is no reliable observation
    events: Ints


class MetricValues:
    def __init__(self, aggregates: Mapping[str, Aggregate]) -> None:
        self._aggregates = aggregates
        self._counters = {
            metric: Counters() for metric, how in aggregates.items() if how.reads_a_counter
        }
        self._changed = False

    def compute(self, metric: str, summary: Summary, cells: Summary, roll: RollCall) -> Values:
        """A row with no events is 0 if the metric counts things: the caller knows its coverage."""
        aggregate = self._aggregates[metric]
        values = np.full(len(roll.slots), 0.0 if aggregate.zero_without_events else np.nan)
        events = np.zeros(len(roll.slots), np.int64)
        rows = _rows_of(summary, cells, roll)
        order = _by_row_and_bin(rows, summary.bins)[np.count_nonzero(rows < 0) :]
        if len(order):
            summary, rows = summary.take(order), rows[order]
            firsts = np.flatnonzero(np.diff(rows, prepend=-1))
            bins = Bins(firsts, summary.bins, summary.counts, summary.values)
            if counters := self._counters.get(metric):
                counters.reserve(int(roll.slots.max()) + 1)
                bins = counters.steps(roll.slots[rows], summary.buckets, bins)
                self._changed = True
            with np.errstate(over="ignore", invalid="ignore"):
                values[rows[firsts]] = aggregate.finish(bins)
            values[np.isinf(values)] = np.nan  # An overflow would poison the baseline.
            events[rows[firsts]] = np.add.reduceat(summary.counts, firsts)
        return Values(values, events)

    def forget(self, slots: Ints) -> None:
        for counters in self._counters.values():
            counters.state[slots[slots < len(counters.state)]] = np.zeros(1, Counters.RECORD)
            self._changed = True

    def checkpoint(self) -> ChangedPieces:
        if not self._changed:
            return {}
        self._changed = False
        return {"counters": pack({name: own.state for name, own in self._counters.items()})}

    def restore(self, pieces: Pieces, redefined: set[str]) -> None:
        stored = unpack(pieces["counters"]) if "counters" in pieces else {}
        for metric in stored.keys() & self._counters.keys() - redefined:
            self._counters[metric].state = stored[metric]
        self._changed = bool(stored)


def _by_row_and_bin(rows: Ints, bins: Ints) -> Ints:
    """Sorting one number is several times quicker than sorting pairs."""
    lowest, highest = int(bins.min(initial=0)), int(bins.max(initial=0))
    if (span := highest - lowest + 1) * (int(rows.max(initial=0)) + 1) < 2**62:
        return np.argsort(rows * span + (bins - lowest))
    return np.lexsort((bins, rows))


def _rows_of(summary: Summary, cells: Summary, roll: RollCall) -> Ints:
    """The row of the roll call that each bin belongs to, or −1 if its key was not admitted."""
    row_of_cell = np.full(cells.size, -1)
    present = np.flatnonzero(roll.cells >= 0)
    row_of_cell[roll.cells[present]] = present
    # Cells are distinct and come first, so each one's group number is its own index.
    buckets = np.concatenate((cells.buckets, summary.buckets))
    keys = np.concatenate((cells.keys, summary.keys))
    return row_of_cell[number_groups(buckets, keys, np.zeros_like(keys))[cells.size :]]
