"""The step that both drivers share: a batch goes into the engine, and each record is counted."""

import numpy as np

from monitor.engine.engine import Engine
from monitor.sources.batch import REJECTS_PER_BATCH, Batch
from sinks.records import Changes

_LATE = 'late: its bucket had closed. A longer "lateness" would wait for such events.'


def take_in(engine: Engine, partition: int, batch: Batch) -> Changes:
    selected = batch.events.selected
    late = np.flatnonzero(engine.add(partition, batch.events) & selected)
    chosen = int(np.count_nonzero(selected))
    totals = {
        "accepted": chosen - len(late),
        "filtered": len(selected) - chosen,
        "late": len(late),
        "invalid": batch.invalid,
    }
    samples = [batch.reject(row, _LATE) for row in late[:REJECTS_PER_BATCH].tolist()]
    return Changes(rejects=batch.rejects + samples, totals=totals)
