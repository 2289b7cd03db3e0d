"""The engine's own detection, run again on recorded buckets."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from monitor.config.models import Monitor
from monitor.engine.alarms import AlarmWriter
from monitor.engine.anomalies import Anomalies, JudgedRows
from monitor.engine.detection import Buckets, Detection
from monitor.engine.grid import Grid
from monitor.engine.judgement import Scored
from monitor.engine.roster import Roster, Rules
from monitor.evaluation.tuning.recording import Recording, Rows
from sinks.records import Alarm


class Watch:
    """Follows the named series from their first bucket. A deep copy carries on by itself."""

    def __init__(self, monitor: Monitor, names: list[str]) -> None:
        roster = Roster(Rules(len(names), monitor.min_coverage, 1, False))
        roster.names, roster.state = names, np.zeros(len(names), roster.state.dtype)
        self._grid = Grid(monitor.bucket, monitor.timezone)
        self._metrics, self._detection = list(monitor.metrics), Detection(monitor, roster)
        self._anomalies = Anomalies(monitor, AlarmWriter(monitor), roster)

    def score(self, rows: Rows) -> dict[str, Scored]:
        metrics = {name: rows.metric(at) for at, name in enumerate(self._metrics)}
        return self._detection.score(Buckets(rows.series, rows.buckets, rows.coverage, metrics))

    def follow(self, rows: Rows, scored: Mapping[str, Scored]) -> list[Alarm]:
        judged = self._detection.decide(scored, rows.muted)
        starts = self._grid.starts(rows.buckets)
        return [
            *self._anomalies.follow(
                JudgedRows(rows.series, starts, rows.known_at, rows.events, judged)
            )
        ]

    def run(self, rows: Rows) -> list[Alarm]:
        return self.follow(rows, self.score(rows))

    def forget(self, series: int, bucket: int) -> list[Alarm]:
        return [*self._anomalies.expire(series, self._grid.start_of(bucket + 1))]


class Raised(NamedTuple):
    """What tuning needs of an ANOMALY alarm."""

    raised_at: int
    ended_at: int | None
    series: str


def score(recording: Recording) -> dict[str, Scored]:
    return Watch(recording.monitor, recording.names).score(recording.rows)


def trial(recording: Recording, scored: Mapping[str, Scored], sensitivity: float) -> list[Raised]:
    """The ANOMALY alarms that a replay with this sensitivity raises."""
    monitor = recording.monitor.model_copy(update={"sensitivity": sensitivity})
    watch = Watch(monitor, recording.names)
    alarms = watch.follow(recording.rows, scored)
    for series, bucket in recording.forgotten.items():
        alarms += watch.forget(series, bucket)
    return [*{it.id: Raised(it.raised_at, it.ended_at, it.series) for it in alarms}.values()]
