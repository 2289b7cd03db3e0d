"""A monitor's closed buckets, kept by series at 16 bytes a value."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from monitor.engine.aggregates import AGGREGATES
from sinks.records import BucketRows

_POINT = np.dtype([("start", "i8"), ("value", "f8")])
Points = NDArray[np.void]


class Tape:
    def __init__(self, aggregates: dict[str, str], min_coverage: float) -> None:
        """`aggregates` names each metric's aggregate."""
        self._needed_coverage = {
            metric: min_coverage if AGGREGATES[name].grows_with_time else 0.0
            for metric, name in aggregates.items()
        }
        self._points: dict[str, dict[str, bytearray]] = defaultdict(lambda: defaultdict(bytearray))

    def add(self, rows: BucketRows) -> None:
        if rows.metric not in self._needed_coverage or not len(rows.starts):
            return
        points = np.empty(len(rows.starts), _POINT)
        points["start"] = rows.starts
        # Half a bucket's count is no drop. The engine does not judge it, so no baseline should.
        covered = rows.coverage >= self._needed_coverage[rows.metric]
        points["value"] = np.where(covered, rows.values, np.nan)
        order = np.argsort(rows.series, kind="stable")
        series, firsts = np.unique(rows.series[order], return_index=True)
        for index, own in zip(series.tolist(), np.split(points[order], firsts[1:]), strict=True):
            self._points[rows.series_names[index]][rows.metric] += own.tobytes()

    def metrics(self, series: str) -> dict[str, Points]:
        """Each metric's `start` and `value`, in time order."""
        kept = self._points.get(series, {})
        found = {metric: np.frombuffer(data, _POINT) for metric, data in kept.items()}
        return {
            m: points[np.argsort(points["start"], kind="stable")] for m, points in found.items()
        }

    def starts(self, series: str) -> NDArray[np.int64]:
        """Of the buckets that hold any of the series' metrics."""
        starts = (points["start"] for points in self.metrics(series).values())
        return np.unique(np.concatenate([np.empty(0, np.int64), *starts]))
