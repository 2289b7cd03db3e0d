"""Turns the readings of cumulative counters into steps."""

from dataclasses import replace

import numpy as np

from detectors.base import Records, Stage
from detectors.kernel import kernel
from monitor.engine.aggregates.base import Bins, Floats, Ints


@kernel
def _steps(state: Records, slots: Ints, buckets: Ints, times: Ints, readings: Floats) -> Floats:
    steps = np.full(len(readings), np.nan)
    for at, reading in enumerate(readings):
        own = state[slots[at]]
        wait = times[at] - own.time if own.known else 0
        if not own.known:
            # The first reading only sets the origin. Alone in its bucket, it says nothing.
            following = at + 1 < len(slots) and slots[at + 1] == slots[at]
            steps[at] = 0.0 if following and buckets[at + 1] == buckets[at] else np.nan
        elif buckets[at] - own.bucket <= 1 or wait <= 1.5 * own.wait:
            # After missed readings the step belongs to several buckets, so it stays unknown.
            steps[at] = reading - own.reading if reading >= own.reading else reading
        own.known, own.reading, own.wait = True, reading, wait
        own.time, own.bucket = times[at], buckets[at]
    return steps


class Counters(Stage):
    """The last reading of each series. A lower one means that the counter began again at 0."""

    RECORD = np.dtype(
        [(name, np.int64) for name in ("known", "time", "bucket", "wait")]
        + [("reading", np.float64)]
    )

    def steps(self, slots: Ints, buckets: Ints, bins: Bins) -> Bins:
        """`slots` and `buckets` are those of each bin, whose number is the reading's time."""
        return replace(bins, values=_steps(self.state, slots, buckets, bins.numbers, bins.values))
