"""One pass over the files, kept as closed buckets so that trials need not read them again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.config.models import Monitor
from monitor.engine.aggregates.base import Floats, Ints
from monitor.engine.engine import Engine
from monitor.engine.metric_values import Values
from monitor.engine.roster import Change
from monitor.engine.series_watch import Measured
from monitor.errors import InputError
from monitor.service.job import Job
from monitor.service.replayed import Replayed
from sinks.records import describe_totals


class Rows(NamedTuple):
    """Closed buckets, sorted by series and then time."""

    series: Ints
    buckets: Ints
    known_at: Ints
    events: Ints
    coverage: Floats
    muted: NDArray[np.bool_]
    values: Floats  # by row and metric
    samples: Ints  # by row and metric: the events behind each value

    def take(self, rows: Ints | slice) -> "Rows":
        return Rows._make(column[rows] for column in self)

    def metric(self, at: int) -> Values:
        return Values(self.values[:, at], self.samples[:, at])


@dataclass(frozen=True)
class Recording:
    monitor: Monitor
    rows: Rows
    names: list[str]  # A series that is forgotten and comes back is here twice.
    forgotten: dict[int, int]  # by series: in which bucket
    timeline: Ints  # the buckets in which the stream could be observed
    silences: list[int]  # when each NO_DATA alarm was raised
    summary: str  # of what was read


class _Tape:
    def __init__(self) -> None:
        self.parts: list[Rows] = []
        self.timeline: list[Ints] = []
        self.names: list[str] = []
        self.forgotten: dict[int, int] = {}
        self._series: dict[int, int] = {}  # by slot, which the engine reuses

    def note(self, measured: Measured) -> None:
        stretch, roll, rows = measured.stretch, measured.roll, measured.rows
        for change, slot, step, _ in roll.notices:
            if change == Change.ADMITTED:
                self._series[slot] = len(self.names)
                self.names.append(measured.names[slot])
            elif change == Change.FORGOTTEN:
                self.forgotten[self._series[slot]] = int(stretch.buckets[step])
        slots, which = np.unique(roll.slots, return_inverse=True)
        series = np.array([self._series[slot] for slot in slots.tolist()], np.int64)[which]
        buckets, coverage = stretch.buckets[roll.steps], stretch.coverage[roll.steps]
        values, samples = map(np.column_stack, zip(*measured.metrics.values(), strict=True))
        columns = series, buckets, rows.known_at, rows.events, coverage, measured.muted
        self.parts.append(Rows(*columns, values, samples))
        self.timeline.append(stretch.buckets)


def record(job: Job, now: int, on_progress: Callable[[float], None]) -> Recording:
    monitor = job.monitor
    # No method bears on buckets or on NO_DATA, so this pass runs none.
    idle = {name: own.model_copy(update={"methods": []}) for name, own in monitor.metrics.items()}
    tape, result = _Tape(), Replayed(monitor)
    untuned = {"metrics": idle, "drift": None, "relations": None}
    for changes in job.run(Engine(monitor.model_copy(update=untuned), tape.note), now, on_progress):
        result.note(changes)
    read = f"{monitor.name}: {describe_totals(result.totals)}"
    if reject := result.first_reject:
        read += f". The first not counted: {reject.position}: {reject.reason}"
    if not tape.names:
        raise InputError(f"{read}. With no event counted, there is nothing to tune on.")
    rows = Rows._make(map(np.concatenate, zip(*tape.parts, strict=True)))
    rows = rows.take(np.argsort(rows.series, kind="stable"))
    silences = [alarm.raised_at for alarm in result.alarms if alarm.kind == "NO_DATA"]
    timeline = np.concatenate(tape.timeline)
    return Recording(monitor, rows, tape.names, tape.forgotten, timeline, silences, f"{read}.")
