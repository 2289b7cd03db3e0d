"""Stored buckets, back in the shape in which they were first judged."""

from collections.abc import Iterable, Sequence

import numpy as np

from monitor.engine.detection import Buckets
from monitor.engine.grid import Grid
from monitor.engine.metric_values import Values
from monitor.engine.roster import Roster
from sinks.records import BucketRows


def side_by_side(
    chunk: Sequence[BucketRows], metrics: Iterable[str], roster: Roster, grid: Grid
) -> Buckets:
    """One row for each known series and bucket that any metric has."""
    slots = np.concatenate([roster.slots_of(rows.series_names)[rows.series] for rows in chunk])
    starts, steps = np.unique(np.concatenate([rows.starts for rows in chunk]), return_inverse=True)
    cells, places = np.unique(slots * len(starts) + steps, return_inverse=True)
    coverage = np.zeros(len(cells))
    columns = {name: Values(coverage + np.nan, np.zeros_like(cells)) for name in metrics}
    for rows in chunk:
        at, places = np.split(places, [len(rows.starts)])
        if own := columns.get(rows.metric):
            own.values[at], own.events[at], coverage[at] = rows.values, rows.events, rows.coverage
    known = cells >= 0  # A series that has been forgotten has slot −1.
    slots, steps = np.divmod(cells[known], max(len(starts), 1))
    kept = {
        name: Values(values[known], events[known]) for name, (values, events) in columns.items()
    }
    return Buckets(slots, grid.buckets(starts)[steps], coverage[known], kept)
