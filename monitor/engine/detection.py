"""Runs a monitor's detectors on closed buckets: each metric's own, and then the joint ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.bank import Bank
from detectors.baseline import Points
from detectors.joint.panel import JointPanel
from detectors.panel import Panel
from monitor.config.models import Monitor
from monitor.engine.aggregates import AGGREGATES
from monitor.engine.aggregates.base import Floats, Ints
from monitor.engine.grid import Grid
from monitor.engine.judgement import Judge, Judgement, Scored
from monitor.engine.metric_values import Values
from monitor.engine.roster import Roster
from monitor.engine.snapshots import Snapshots

JOINT = ""  # the name of the joint bank, which no metric can have


class Buckets(NamedTuple):
    """Rows of closed buckets, sorted by slot and then time."""

    slots: Ints
    buckets: Ints
    coverage: Floats
    metrics: Mapping[str, Values]


class Detection:
    def __init__(self, monitor: Monitor, roster: Roster) -> None:
        self._monitor, self._roster = monitor, roster
        self._grid, self._members = Grid(monitor.bucket, monitor.timezone), monitor.joint_metrics()
        self._panels = {
            name: Panel(monitor.methods(name), monitor.bucket, metric.thresholds == "textbook")
            for name, metric in monitor.metrics.items()
        }
        self._banks: dict[str, Bank] = {**self._panels}
        self._joint = JointPanel(monitor.joint_methods(), self._members, monitor.bucket)
        if len(self._members) > 1 or self._joint.methods:
            self._banks[JOINT] = self._joint
        self._judges = {
            name: Judge(monitor, name, panel, self._joint.methods if name in self._members else {})
            for name, panel in self._panels.items()
        }
        self.snapshots = Snapshots(self._banks, roster, monitor.timezone)

    def score(self, rows: Buckets, relearning: bool = False) -> dict[str, Scored]:
        """The costly half of judging. Tuning relies on `sensitivity` playing no part in it."""
        wanted = {}
        for name, bank in self._banks.items():
            bank.reserve(len(self._roster.state))
            since = self.snapshots.relearn_from[name][rows.slots] if relearning else rows.buckets
            wanted[name] = rows.buckets >= since
        times, scored = self._grid.local_middles(rows.buckets), {}
        for name, panel in self._panels.items():
            reliable, points = self._points(name, rows, times, wanted[name])
            scored[name] = Scored(reliable, points, panel.update(points), None)
        if JOINT in self._banks:
            scored |= self._score_jointly(rows.slots, wanted[JOINT], scored)
        return scored

    def decide(
        self, scored: Mapping[str, Scored], muted: NDArray[np.bool_]
    ) -> dict[str, Judgement]:
        return {name: judge.judge(scored[name], muted) for name, judge in self._judges.items()}

    def forget(self, slots: Ints) -> None:
        for bank in self._banks.values():
            bank.forget(slots)

    def _points(
        self, name: str, rows: Buckets, times: Ints, wanted: NDArray[np.bool_]
    ) -> tuple[Ints, Points]:
        """What is not judged teaches nothing."""
        aggregate, (values, events) = (
            AGGREGATES[self._monitor.metrics[name].agg],
            rows.metrics[name],
        )
        grows = aggregate.grows_with_time
        covered = rows.coverage >= (self._monitor.min_coverage if grows else 0)
        at = np.flatnonzero(wanted & covered & ~np.isnan(values))
        whole = np.ones(len(at))
        share = rows.coverage[at] if grows else whole
        samples = whole if grows else events[at].astype(np.float64)
        grains = aggregate.counts_events / samples
        return at, Points(rows.slots[at], times[at], values[at], share, samples, grains)

    def _score_jointly(
        self, slots: Ints, wanted: NDArray[np.bool_], scored: Mapping[str, Scored]
    ) -> dict[str, Scored]:
        """A joint score joins those of the metric that contributed most, and obeys its rules."""
        vectors, z_scores, best = np.full((3, len(slots), len(self._members)), np.nan)
        for column, name in enumerate(self._members):
            warm, found = scored[name].warm, scored[name].found
            deviations = found.fit.residuals / np.where(found.fit.scales > 0, found.fit.scales, 1)
            vectors[warm, column] = np.where(found.habitual, np.nan, deviations)
            z_scores[warm, column] = found.scores[0]
            best[warm, column] = np.fmax.reduce(found.scores, axis=0)
        best = np.fmax.reduce(best, axis=1)
        rows = np.flatnonzero(wanted & ~np.isnan(best))
        joint = self._joint.update(slots[rows], vectors[rows], z_scores[rows], best[rows])
        combined = np.full(len(slots), np.inf)
        combined[rows] = joint.combined
        scores, joined = np.full((len(joint.scores), len(slots)), np.nan), {}
        for column, name in enumerate(self._members):
            own = scored[name]
            scores[:, rows] = np.where(joint.leads == column, joint.scores, np.nan)
            found = own.found._replace(scores=np.vstack((own.found.scores, scores[:, own.warm])))
            joined[name] = own._replace(found=found, combined=combined[own.warm])
        return joined
