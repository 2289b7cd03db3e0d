"""Runs the detectors on one metric's closed buckets, and keeps their state restorable.

Closed buckets are the log: state is snapshotted now and then, in chunks of series, and a
restart reads again the buckets that came after each snapshot.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detectors.baseline import Points
from detectors.panel import Panel
from monitor.config.models import Monitor
from monitor.engine.aggregates import AGGREGATES
from monitor.engine.aggregates.base import Floats, Ints
from monitor.engine.metric_values import Values
from monitor.engine.pieces import ChangedPieces, Pieces, numbered, pack, unpack
from monitor.engine.roster import Roster
from monitor.engine.watermarks import NEVER

SIGNAL_SCORE = 1.0

_CHUNK = 256
_SNAPSHOT_EVERY = 120  # buckets
_CHUNKS_PER_CHECKPOINT = 4


class Judgement(NamedTuple):
    """One metric, for each row. NaN where it was not judged."""

    observed: Floats
    expected: Floats
    scale: Floats  # 0 where the history is constant
    signals: Floats  # by row and method: the score of a signal, else 0


class Detection:
    def __init__(self, monitor: Monitor, name: str, methods: Sequence[str], roster: Roster) -> None:
        self._folder = f"detectors/{name.encode().hex()}"
        self._metric, self._min_coverage = monitor.metrics[name], monitor.min_coverage
        self._roster = roster
        self._panel = Panel(methods, monitor.bucket)
        self._snapshot_until: dict[int, int] = {}  # by chunk: the first bucket it has not seen
        self._relearn_from = np.zeros(0, np.int64)  # by slot

    def judge(self, slots: Ints, values: Values, coverage: Floats) -> Judgement:
        rows, points = self._points(slots, values, coverage)
        fit, scores = self._panel.update(points)
        allowed = np.abs(points.values - fit.expected) >= self._metric.min_change
        if self._metric.direction != "both":
            allowed &= np.sign(fit.residuals) == (1 if self._metric.direction == "up" else -1)
        speaks = allowed & (scores >= SIGNAL_SCORE)
        observed, expected, scale = np.full((3, len(slots)), np.nan)
        observed[rows], expected[rows] = points.values, fit.expected
        scale[rows] = fit.scales * (1 - fit.constant)
        signals = np.zeros((len(slots), len(scores)))
        signals[rows] = np.where(speaks, scores, 0).T
        return Judgement(observed, expected, scale, signals)

    def relearn(self, slots: Ints, buckets: Ints, values: Values, coverage: Floats) -> None:
        rows = buckets >= self._relearn_from[slots]
        unseen = Values(values.values[rows], values.events[rows])
        self._panel.update(self._points(slots[rows], unseen, coverage[rows])[1])

    def forget(self, slots: Ints) -> None:
        self._panel.forget(slots)

    def _points(self, slots: Ints, values: Values, coverage: Floats) -> tuple[Ints, Points]:
        """What is not judged teaches nothing."""
        self._panel.reserve(len(self._roster.state))
        grows = AGGREGATES[self._metric.agg].grows_with_time
        reliable = ~np.isnan(values.values) & (coverage >= (self._min_coverage if grows else 0))
        rows = np.flatnonzero(reliable)
        whole = np.ones(len(rows))
        share = coverage[rows] if grows else whole
        samples = whole if grows else values.events[rows].astype(np.float64)
        return rows, Points(slots[rows], values.values[rows], share, samples)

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
                "layout": self._panel.layout,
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
            if snapshot["layout"] != self._panel.layout:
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
