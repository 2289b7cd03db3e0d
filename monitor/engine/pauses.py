"""The buckets that a silence or a maintenance window keeps from the detectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from monitor.config.models import Monitor
from monitor.engine.aggregates.base import Ints
from monitor.engine.naming import series_key
from sinks.silences import Silence


def paused_rows(
    monitor: Monitor, stored: Sequence[Silence], starts: Ints, slots: Ints, names: Sequence[str]
) -> NDArray[np.bool_]:
    """`names` are by slot. A bucket is paused if any of it is."""
    paused = np.zeros(len(starts), np.bool_)
    if not len(starts):
        return paused
    planned = monitor.silences(int(starts.min()), int(starts.max()) + monitor.bucket)
    for silence in (own for own in (*stored, *planned) if own.pause_learning):
        during = (starts < silence.ends_at) & (starts + monitor.bucket > silence.starts_at)
        covered = [
            slot
            for slot in np.unique(slots[during]).tolist()
            if silence.covers(
                monitor.name, names[slot], series_key(names[slot]) if monitor.by else {}
            )
        ]
        paused |= during & np.isin(slots, covered)
    return paused
