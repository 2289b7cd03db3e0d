"""The step that both drivers share: a batch goes into the engine, and each record is counted."""

import numpy as np

from monitor.engine.engine import Engine
from monitor.engine.strays import MOST_STRAY_BUCKETS
from monitor.service.delays import tally
from monitor.sources.batch import REJECTS_PER_BATCH, Batch
from sinks.records import Changes

_LATE = 'late: its bucket had closed. A longer "lateness" would wait for such events.'
_TOO_FAR_AHEAD = (
    f"over_limit: {MOST_STRAY_BUCKETS:,} buckets far ahead of the stream are open already. "
    "Check the producer's clock."
)


def take_in(engine: Engine, partition: int, batch: Batch) -> Changes:
    selected, refused = batch.events.selected, engine.add(partition, batch.events)
    late = np.flatnonzero(refused.late & selected)
    ahead = np.flatnonzero(refused.too_far_ahead & selected)
    chosen = int(np.count_nonzero(selected))
    totals = {
        "accepted": chosen - len(late) - len(ahead),
        "filtered": len(selected) - chosen,
        "late": len(late),
        "invalid": batch.invalid,
    }
    changes = Changes(rejects=list(batch.rejects), totals=totals)
    for rows, reason in ((late, _LATE), (ahead, _TOO_FAR_AHEAD)):
        changes.rejects += [batch.reject(row, reason) for row in rows[:REJECTS_PER_BATCH].tolist()]
    if len(late):
        changes.delays.update(tally(refused.delays[late]))
    if len(ahead):
        totals["over_limit"] = len(ahead)
    return changes
