"""The earlier and the later part of a history, and the alarms that fall in each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monitor.engine.aggregates.base import Ints
from monitor.engine.grid import Grid
from monitor.engine.judgement import Scored
from monitor.evaluation.tuning.recording import Recording
from monitor.evaluation.tuning.trial import Raised
from sinks.times import DAY

FIT_SHARE = 2 / 3
# A lasting shift stays open for about this many buckets while the baseline takes it in.
_LONG_ALARM = 400


class Tally(NamedTuple):
    alarms: int
    overstays: int  # the further days for which alarms stayed open
    open_share: float  # of the series' time


class Part:
    """Its span is the time in which the stream was observed: an outage earns no alarms."""

    def __init__(self, recording: Recording, buckets: Ints) -> None:
        monitor, rows = recording.monitor, recording.rows
        grid = Grid(monitor.bucket, monitor.timezone)
        self.start, self.end = grid.start_of(int(buckets[0])), grid.start_of(int(buckets[-1]) + 1)
        self.first_bucket, self.span = int(buckets[0]), len(buckets) * grid.width
        self._starts = grid.starts(buckets)
        self._long = max(DAY // grid.width, _LONG_ALARM)
        self._silences = sum(self.start < at <= self.end for at in recording.silences)
        firsts = np.flatnonzero(np.diff(rows.series, prepend=-1))
        lives = rows.buckets[firsts], rows.buckets[np.roll(firsts, -1) - 1] + 1
        self._series_buckets = int(np.diff(np.searchsorted(buckets, lives), axis=0).sum())

    def tally(self, alarms: Sequence[Raised]) -> Tally:
        spans = [(raised, self.end if ended is None else ended) for raised, ended, _ in alarms]
        open_for = np.diff(np.searchsorted(self._starts, np.reshape(spans, (-1, 2))))
        return Tally(
            self._silences + sum(self.start < raised <= self.end for raised, *_ in alarms),
            int((open_for // self._long).sum()),
            min(float(open_for.sum()) / max(self._series_buckets, 1), 1.0),
        )


def split(recording: Recording, scored: Mapping[str, Scored]) -> tuple[Part, Part] | None:
    """What follows the warm-up, in two. None if too little does."""
    judged = [
        rows[found.rows[~np.isnan(found.scores).all(axis=0)]] if len(found.scores) else rows
        for rows, _, found, _ in scored.values()
    ]
    buckets = recording.rows.buckets[np.concatenate(judged)]
    warm = recording.timeline[recording.timeline >= buckets.min(initial=2**62)]
    if not (cut := int(FIT_SHARE * len(warm))):
        return None
    return Part(recording, warm[:cut]), Part(recording, warm[cut:])
