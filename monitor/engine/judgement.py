"""From one metric's scores to its signals, by the user's rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.baseline import Points
from detectors.joint.base import JointDetector
from detectors.panel import Findings, Panel
from monitor.config.models import Monitor
from monitor.config.rules import Bounds
from monitor.engine.aggregates import AGGREGATES
from monitor.engine.aggregates.base import Floats, Ints
from monitor.engine.alarms import rounded
from monitor.engine.candidate import Reading
from sinks.records import Assessment, Signal, Verdict

# A method with no sign of its own takes the value's, which within this many scales is chance.
_CLEAR_DIRECTION = 2.5


class Scored(NamedTuple):
    """One metric, before any rule or threshold."""

    rows: Ints  # those that were reliable enough to become `points`
    points: Points
    found: Findings
    combined: Floats | None  # the series' score at each warm row, if it has several metrics

    @property
    def warm(self) -> Ints:
        return self.rows[self.found.rows]


@dataclass(frozen=True)
class Judgement:
    """One metric, for each row of closed buckets."""

    metric: str
    methods: dict[str, float]  # the score at which each raises an alarm alone
    signals: Floats  # by row and method: the score of a signal, else 0
    readings: Floats  # by row, the fields of `Reading`; NaN where it was not judged
    crossed: Floats  # the fixed bound that the row is beyond, if any
    assessment: Assessment

    def reading(self, row: int) -> Reading | None:
        reading = Reading(*self.readings[row].tolist())
        return None if isnan(reading.observed) else reading

    def signals_at(self, row: int, start: int, reading: Reading) -> list[Signal]:
        signals = []
        for method, score in zip(self.methods, self.signals[row].tolist(), strict=True):
            if score:
                expected = float(self.crossed[row]) if method == "FIXED_BOUND" else reading.expected
                signals.append(
                    Signal(method, self.metric, start, rounded(score), reading.observed, expected)
                )
        return signals


class Judge:
    def __init__(
        self, monitor: Monitor, name: str, panel: Panel, joint: Mapping[str, JointDetector]
    ) -> None:
        self._name, self._metric = name, monitor.metrics[name]
        self._threshold = 1 / monitor.sensitivity
        alone_at = {name: own.alone_at for name, own in panel.methods.items()}
        alone_at |= {name: own.ALONE_AT for name, own in joint.items()}
        self._methods = {
            name: 0 if len(alone_at) == 1 or times == 1 else times * self._threshold
            for name, times in alone_at.items()
        } | {"FIXED_BOUND": 0}
        signed = [own.detector.SIGNED for own in panel.methods.values()]
        self._unsigned = ~np.array(signed + [False] * len(joint), bool)

    def judge(self, scored: Scored, muted: NDArray[np.bool_]) -> Judgement:
        rows, points, found, _ = scored
        size, fit, warm = len(muted), found.fit, scored.warm
        readings = np.full((size, len(Reading._fields)), np.nan)
        readings[rows] = points.values[:, None] * (1, 1, 0, 0)  # Bounds need no baseline.
        readings[warm, 1:] = np.column_stack(
            (fit.expected, fit.seasons, fit.scales * (1 - fit.constant))
        )
        expected, lower, upper, best, crossed = np.full((5, size), np.nan)
        band = fit.expected + np.array(found.forecast[:3])
        expected[warm], lower[warm], upper[warm] = band.clip(*AGGREGATES[self._metric.agg].limits)
        best[warm] = np.fmax.reduce(found.scores, axis=0, initial=np.nan)
        verdicts = np.full(size, Verdict.NOT_COVERED, np.int8)
        verdicts[rows] = Verdict.WARMING_UP if len(found.scores) else Verdict.UNDER_THRESHOLD
        verdicts[~np.isnan(best)] = Verdict.UNDER_THRESHOLD
        verdicts[warm[found.habitual]] = Verdict.HABIT
        signals = np.zeros((size, len(self._methods)))
        high = np.flatnonzero(best[warm] >= self._threshold)
        verdicts[warm[high]] = self._apply_rules(scored, high)
        heard = high[verdicts[warm[high]] == Verdict.UNCONFIRMED]
        scores = found.scores[:, heard].T
        if self._metric.direction != "both":
            slight = np.abs(fit.residuals[heard]) < _CLEAR_DIRECTION * fit.scales[heard]
            scores[np.outer(slight, self._unsigned)] = 0
            verdicts[warm[heard[~(scores >= self._threshold).any(axis=1)]]] = Verdict.DIRECTION
        signals[warm[heard], :-1] = np.where(scores >= self._threshold, scores, 0)
        if self._metric.bounds:
            crossed[rows], signals[rows, -1] = _beyond(self._metric.bounds, points)
            verdicts[signals[:, -1] > 0] = Verdict.UNCONFIRMED
        silenced = muted & (verdicts == Verdict.UNCONFIRMED)
        signals[silenced], verdicts[silenced] = 0, Verdict.NEWCOMER
        habitual = warm[found.habitual]
        verdicts[habitual[verdicts[habitual] == Verdict.UNCONFIRMED]] = Verdict.HABIT
        assessment = Assessment(expected, lower, upper, best, verdicts)
        return Judgement(self._name, self._methods, signals, readings, crossed, assessment)

    def _apply_rules(self, scored: Scored, high: Ints) -> NDArray[np.int64]:
        """The rule that holds each of these points back. Candidates judge the rest."""
        _, points, found, combined = scored
        expected = found.fit.expected[high]
        change = points.values[found.rows[high]] - expected
        verdicts = np.full(len(high), Verdict.UNCONFIRMED)
        if combined is not None:
            verdicts[combined[high] < self._threshold] = Verdict.COMBINED
        verdicts[np.abs(change) < self._metric.min_change.around(expected)] = Verdict.MIN_CHANGE
        if (direction := self._metric.direction) != "both":
            verdicts[change <= 0 if direction == "up" else change >= 0] = Verdict.DIRECTION
        return verdicts


def _beyond(bounds: Bounds, points: Points) -> tuple[Floats, Floats]:
    """The bound that each point is beyond even allowing for coverage, and a score from 1 to 2."""
    least, most = np.sort([points.values, points.values / points.coverage], axis=0)
    crossed = np.full(len(least), np.nan)
    if bounds.min is not None:
        crossed[most < bounds.min] = bounds.min
    if bounds.max is not None:
        crossed[least > bounds.max] = bounds.max
    excess = np.abs(points.values - crossed)
    return crossed, np.nan_to_num(1 + excess / (excess + np.abs(crossed)))
