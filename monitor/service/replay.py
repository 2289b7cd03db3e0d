"""Replay: the engine over files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from monitor.config.models import Monitor
from monitor.engine.engine import Engine
from monitor.engine.grid import Grid
from monitor.service.intake import take_in
from monitor.sources.files import read_files
from sinks.records import Alarm, BucketRows, Changes, Reject
from sinks.times import DAY

# A replay should not change with the day it is run on, so only an absurd future is invalid.
FAR_FUTURE = 365 * DAY


@dataclass(frozen=True)
class Job:
    """One monitor, and the files that together are its stream."""

    monitor: Monitor
    files: Sequence[Path]
    as_arrived: bool = False
    on_buckets: Callable[[BucketRows], None] | None = None


@dataclass
class Replayed:
    monitor: Monitor
    totals: Counter[str] = field(default_factory=Counter)
    delays: Counter[int] = field(default_factory=Counter)
    first_reject: Reject | None = None
    has_labels: bool = False  # whether any prediction was joined with one
    # By series: the start of its first bucket or window and the end of its last.
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    _alarms: dict[str, Alarm] = field(default_factory=dict)

    @property
    def alarms(self) -> list[Alarm]:
        return list(self._alarms.values())

    def note(self, changes: Changes) -> None:
        self._alarms |= changes.alarms
        self.totals.update(changes.totals)
        self.delays.update(changes.delays)
        self.first_reject = self.first_reject or next(iter(changes.rejects), None)
        for rows in changes.buckets:
            self._widen_spans(rows)
        for window in changes.windows:
            self._widen(window.series, window.start, window.end)
            self.has_labels |= bool(window.findings.get("labelled"))

    def _widen_spans(self, rows: BucketRows) -> None:
        series, firsts, counts = np.unique(rows.series, return_index=True, return_counts=True)
        grid = Grid(self.monitor.bucket, self.monitor.timezone)
        ends = grid.starts(grid.buckets(rows.starts[firsts + counts - 1]) + 1)
        spans = zip(series.tolist(), rows.starts[firsts].tolist(), ends.tolist(), strict=True)
        for at, start, end in spans:
            self._widen(rows.series_names[at], start, end)

    def _widen(self, series: str, start: int, end: int) -> None:
        known = self.spans.get(series, (start, end))
        self.spans[series] = min(known[0], start), max(known[1], end)


def replay(
    jobs: Sequence[Job], db: str | None, now: int, on_progress: Callable[[float], None]
) -> list[Replayed]:
    """With `db`, the monitors' earlier rows there are replaced when all jobs have succeeded."""
    results = [Replayed(job.monitor) for job in jobs]
    with ExitStack() as stack:
        store = _open_store(stack, db, jobs) if db else lambda name, changes: None
        for done, (job, result) in enumerate(zip(jobs, results, strict=True)):
            report = partial(lambda done, share: on_progress((done + share) / len(jobs)), done)
            for changes in _run(job, now + FAR_FUTURE, report):
                result.note(changes)
                store(job.monitor.name, changes)
                if job.on_buckets:
                    for rows in changes.buckets:
                        job.on_buckets(rows)
    return results


def _run(job: Job, latest: int, on_progress: Callable[[float], None]) -> Iterator[Changes]:
    engine = Engine(job.monitor)
    engine.watermarks.expect([0])
    for batch in read_files(
        job.files, job.monitor, latest=latest, as_arrived=job.as_arrived, on_progress=on_progress
    ):
        yield take_in(engine, 0, batch)
        yield from engine.settle()
    yield from engine.finish()


def _open_store(stack: ExitStack, db: str, jobs: Sequence[Job]) -> Callable[[str, Changes], None]:
    # Importing SQLAlchemy takes longer than replaying a small file.
    from sinks.sql.database import Database
    from sinks.sql.replays import replacing

    monitors = [(j.monitor.name, j.monitor.config_hash(), j.monitor.settings()) for j in jobs]
    return stack.enter_context(replacing(stack.enter_context(Database.open(db)), monitors)).write
