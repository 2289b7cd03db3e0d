"""The summaries of buckets that can still receive events."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from monitor.engine.aggregates import Aggregate
from monitor.engine.aggregates.base import Combine, Ints
from monitor.engine.events import Events
from monitor.engine.flood import Flood
from monitor.engine.pieces import ChangedPieces, Pieces, numbered, pack, unpack
from monitor.engine.summaries import EMPTY, Summary, lowest_bins, merge, summarize

# Each slice of a bucket keeps its first and last event time, which shows any longer silence.
SLICES = 32
_SMALL = 4096  # rows that are not worth merging or storing piecemeal


@dataclass(frozen=True)
class Closed:
    """The final summaries of some buckets."""

    firsts: Summary  # of each slice, in time order
    lasts: Summary
    cells: Summary  # the events of each series, by bucket and then key
    metrics: dict[str, Summary]
    series_names: Mapping[int, str]
    shed: Summary  # the events of keys that were dropped in a flood, by bucket


class _Table:
    """One summary, as parts that are merged only when they have doubled in size."""

    def __init__(self, combine: Combine, max_bins: int | None = None) -> None:
        self._combine, self._max_bins = combine, max_bins
        self._parts: list[Summary] = []
        self._merged_size = 0
        self.size = 0
        self.unsaved: list[Summary] | None = None  # None until the first checkpoint, a rewrite

    def add(self, part: Summary) -> None:
        self._parts.append(part)
        self.size += part.size
        if self.unsaved is not None:
            self.unsaved.append(part)
        if self.size > 2 * self._merged_size + _SMALL or len(self._parts) > 256:
            self.whole()

    def whole(self) -> Summary:
        return self._keep(self.merged(self._parts))

    def take_before(self, bucket: int) -> Summary:
        whole = self.whole()
        closing = whole.buckets < bucket
        self._keep(whole.take(~closing))
        return whole.take(closing)

    def take_all_but(self, keys: Ints) -> Summary:
        whole = self.whole()
        kept = np.isin(whole.keys, keys)
        self._keep(whole.take(kept))
        return whole.take(~kept)

    def merged(self, parts: list[Summary]) -> Summary:
        whole = merge(parts, self._combine)
        return lowest_bins(whole, self._max_bins) if self._max_bins else whole

    def _keep(self, whole: Summary) -> Summary:
        self._parts = [whole]
        self.size = self._merged_size = whole.size
        return whole


class OpenBuckets:
    """Stored as a journal: each checkpoint adds what is new, until a rewrite would be smaller."""

    def __init__(
        self, aggregates: Mapping[str, Aggregate], width: int, max_series: int = 0
    ) -> None:
        self._aggregates, self._flood = aggregates, Flood(max_series)
        self._slice = max(1, width // SLICES)
        self._tables = {
            "firsts": _Table(Combine.MIN),
            "lasts": _Table(Combine.MAX),
            "cells": _Table(Combine.ADD),
            "shed": _Table(Combine.ADD),
        }
        for metric, aggregate in aggregates.items():
            self._tables[f"metric {metric}"] = _Table(aggregate.combine, aggregate.max_bins)
        self._series_names: dict[int, str] = {}
        self._journal: list[str] = []
        self._journal_size = 0

    def add(self, events: Events, buckets: Ints) -> None:
        zeros, times = np.zeros_like(buckets), events.times.astype(np.float64)
        slices = events.times // self._slice
        self._tables["firsts"].add(summarize(buckets, zeros, slices, times, Combine.MIN))
        self._tables["lasts"].add(summarize(buckets, zeros, slices, times, Combine.MAX))
        if not events.selected.all():
            events, buckets = events.take(events.selected), buckets[events.selected]
        zeros = zeros[: len(events)]
        cells = summarize(buckets, events.keys, zeros, np.zeros(len(events)), Combine.ADD)
        self._tables["cells"].add(cells)
        self._series_names.update(_names_of(cells, events.series_names))
        for metric, aggregate in self._aggregates.items():
            rows = np.flatnonzero(~np.isnan(events.values[metric]))
            values = events.values[metric][rows]
            bins = aggregate.bin(values, events.times[rows])
            part = summarize(buckets[rows], events.keys[rows], bins, values, aggregate.combine)
            self._tables[f"metric {metric}"].add(part)

    @property
    def is_flooded(self) -> bool:
        return self._flood.is_rising(len(self._series_names))

    def shed(self, known: Ints) -> None:
        """Drops the keys that would be turned away when their buckets close, and counts them."""
        tables = self._tables
        survivors = self._flood.survivors(tables["cells"].whole(), known)
        if len(survivors) == len(self._series_names):
            return
        dropped = tables["cells"].take_all_but(survivors)
        by_bucket = dropped._replace(keys=np.zeros_like(dropped.keys))
        tables["shed"].add(merge([by_bucket, EMPTY], Combine.ADD))
        for metric in self._aggregates:
            tables[f"metric {metric}"].take_all_but(survivors)
        self._series_names = _names_of(tables["cells"].whole(), self._series_names)
        for table in tables.values():
            table.unsaved = None

    @property
    def size(self) -> int:
        """The rows in memory."""
        return sum(table.size for table in self._tables.values())

    @property
    def buckets(self) -> Ints:
        """The buckets that hold events, unsorted and with repeats."""
        return self._tables["firsts"].whole().buckets

    @property
    def times(self) -> Ints:
        """The first and last event time of each slice."""
        edges = [self._tables[name].whole().values for name in ("firsts", "lasts")]
        return np.concatenate(edges).astype(np.int64)

    def close_before(self, bucket: int) -> Closed:
        taken = {name: table.take_before(bucket) for name, table in self._tables.items()}
        firsts, lasts, cells = taken["firsts"], taken["lasts"], taken["cells"]
        names = self._series_names
        self._series_names = _names_of(self._tables["cells"].whole(), names)
        return Closed(
            firsts.take(np.argsort(firsts.values)),
            lasts.take(np.argsort(lasts.values)),
            cells.take(np.lexsort((cells.keys, cells.buckets))),
            {metric: taken[f"metric {metric}"] for metric in self._aggregates},
            names,
            taken["shed"].take(np.argsort(taken["shed"].buckets)),
        )

    def checkpoint(self, first_open: int) -> ChangedPieces:
        tables, changed = self._tables, ChangedPieces()
        unsaved = tables["firsts"].unsaved
        if unsaved == []:
            return changed
        if unsaved and self.size > _SMALL and self._journal_size < 2 * self.size:
            parts = {name: table.merged(table.unsaved or []) for name, table in tables.items()}
            parts = {name: part.take(part.buckets >= first_open) for name, part in parts.items()}
        else:
            parts = {name: table.whole() for name, table in tables.items()}
            changed = dict.fromkeys(self._journal)
            self._journal, self._journal_size = [], 0
        for table in tables.values():
            table.unsaved = []
        self._journal.append(f"open/{len(self._journal)}")
        self._journal_size += sum(part.size for part in parts.values()) + _SMALL // 16
        changed[self._journal[-1]] = pack((parts, _names_of(parts["cells"], self._series_names)))
        return changed

    def restore(self, pieces: Pieces, first_open: int, redefined: set[str]) -> None:
        skipped = {f"metric {metric}" for metric in redefined}
        for number, piece in numbered(pieces, "open"):
            parts, names = unpack(piece)
            for name in parts.keys() & self._tables.keys() - skipped:
                part = Summary(*parts[name])
                self._tables[name].add(part.take(part.buckets >= first_open))
            self._series_names.update(names)
            self._journal.append(f"open/{number}")


def _names_of(cells: Summary, names: Mapping[int, str]) -> dict[int, str]:
    keys = np.unique(cells.keys).tolist()
    return dict(zip(keys, map(names.__getitem__, keys), strict=True))
