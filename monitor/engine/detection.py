"""Runs the detectors on one metric's closed buckets, and keeps their state restorable.

Closed buckets are the log: state is snapshotted now and then, in chunks of series, and a
restart reads again the buckets that came after each snapshot.
"""

import numpy as np
from numpy.typing import NDArray

from detectors.baseline import Points
from detectors.panel import Findings, Panel
from monitor.config.models import Monitor
from monitor.engine.aggregates import AGGREGATES
from monitor.engine.aggregates.base import Floats, Ints
from monitor.engine.grid import Grid
from monitor.engine.judgement import Judge, Judgement
from monitor.engine.metric_values import Values
from monitor.engine.pieces import ChangedPieces, Pieces, numbered, pack, unpack
from monitor.engine.roster import Roster
from monitor.engine.watermarks import NEVER

_CHUNK = 256
_SNAPSHOT_EVERY = 120  # buckets
_CHUNKS_PER_CHECKPOINT = 4

Scored = tuple[Ints, Points, Findings]  # the reliable rows, as points, and what was found of them


class Detection:
    def __init__(self, monitor: Monitor, name: str, roster: Roster) -> None:
        metric = monitor.metrics[name]
        self._folder = f"detectors/{name.encode().hex()}"
        self._aggregate, self._min_coverage = AGGREGATES[metric.agg], monitor.min_coverage
        self._roster, self._grid = roster, Grid(monitor.bucket, monitor.timezone)
        self._panel = Panel(monitor.methods(name), monitor.bucket, metric.thresholds == "textbook")
        self._layout = f"{monitor.timezone} {self._panel.layout}"
        self._judge = Judge(name, metric, monitor.sensitivity, self._panel)
        self._snapshot_until: dict[int, int] = {}  # by chunk: the first bucket it has not seen
        self._relearn_from = np.zeros(0, np.int64)  # by slot

    def judge(
        self, slots: Ints, buckets: Ints, values: Values, coverage: Floats, muted: NDArray[np.bool_]
    ) -> Judgement:
        return self.decide(self.score(slots, buckets, values, coverage), muted)

    def score(self, slots: Ints, buckets: Ints, values: Values, coverage: Floats) -> Scored:
        """The costly half of `judge`. Tuning relies on `sensitivity` playing no part in it."""
        rows, points = self._points(slots, buckets, values, coverage)
        return rows, points, self._panel.update(points)

    def decide(self, scored: Scored, muted: NDArray[np.bool_]) -> Judgement:
        return self._judge.judge(len(muted), *scored, muted)

    def relearn(self, slots: Ints, buckets: Ints, values: Values, coverage: Floats) -> None:
        rows = buckets >= self._relearn_from[slots]
        unseen = Values(values.values[rows], values.events[rows])
        self._panel.update(self._points(slots[rows], buckets[rows], unseen, coverage[rows])[1])

    def forget(self, slots: Ints) -> None:
        self._panel.forget(slots)

    def _points(
        self, slots: Ints, buckets: Ints, values: Values, coverage: Floats
    ) -> tuple[Ints, Points]:
        """What is not judged teaches nothing."""
        self._panel.reserve(len(self._roster.state))
        grows = self._aggregate.grows_with_time
        reliable = ~np.isnan(values.values) & (coverage >= (self._min_coverage if grows else 0))
        rows = np.flatnonzero(reliable)
        whole = np.ones(len(rows))
        share = coverage[rows] if grows else whole
        samples = whole if grows else values.events[rows].astype(np.float64)
        grains = self._aggregate.counts_events / samples
        times = self._grid.local_middles(buckets[rows])
        return rows, Points(slots[rows], times, values.values[rows], share, samples, grains)

    def needs_buckets_from(self) -> int | None:
        """The oldest bucket that a restart from the latest checkpoint would read."""
        known = self._roster.known
        if not len(known):
            return None
        until = np.array([self._snapshot_until.get(at, NEVER) for at in self._chunks()])
        return int(np.maximum(until[known // _CHUNK], self._first_buckets(known)).min())

    def checkpoint(self, first_open: int) -> ChangedPieces:
        """Snapshots the few chunks that are most overdue."""
        ages = {at: first_open - self._snapshot_until.get(at, NEVER) for at in self._chunks()}
        overdue = [at for at, age in ages.items() if age >= _SNAPSHOT_EVERY]
        changed, known = ChangedPieces(), self._roster.known
        self._panel.reserve(len(self._roster.state))
        for chunk in sorted(overdue, key=ages.__getitem__, reverse=True)[:_CHUNKS_PER_CHECKPOINT]:
            slots = known[known // _CHUNK == chunk]
            snapshot = {
                "layout": self._layout,
                "until": first_open,
                "slots": slots,
                "state": self._panel.snapshot(slots),
            }
            changed[f"{self._folder}/{chunk}"] = pack(snapshot)
            self._snapshot_until[chunk] = first_open
        return changed

    def restore(self, pieces: Pieces, valid_from: int) -> set[str]:
        """Loads the snapshots that fit and names them. The other series learn again."""
        state, used = self._roster.state, set()
        self._panel.reserve(len(state))
        self._relearn_from = np.maximum(state["first_bucket"], valid_from)
        for chunk, piece in numbered(pieces, self._folder):
            snapshot = unpack(piece)
            if snapshot["layout"] != self._layout:
                continue
            slots, until = snapshot["slots"], snapshot["until"]
            # A slot whose series began after the snapshot has changed hands.
            same = (state["seen"][slots] > 0) & (self._first_buckets(slots) < until)
            stages = {name: records[same] for name, records in snapshot["state"].items()}
            self._panel.restore(slots[same], stages)
            self._relearn_from[slots[same]] = max(until, valid_from)
            self._snapshot_until[chunk] = until
            used.add(f"{self._folder}/{chunk}")
        return used

    def _chunks(self) -> range:
        return range(-(-len(self._roster.state) // _CHUNK))

    def _first_buckets(self, slots: Ints) -> Ints:
        first_buckets: Ints = self._roster.state["first_bucket"][slots]
        return first_buckets
