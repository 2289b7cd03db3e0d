"""Point-level metrics: every bucket counts, so a long incident or alarm weighs more."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.evaluation.history import Episode
from monitor.evaluation.trial import Times, Trial


class PointTally(NamedTuple):
    buckets: int
    in_incidents: int
    in_alarms: int
    in_both: int


def count_points(trial: Trial, episodes: Sequence[Episode]) -> PointTally:
    """With no slack, and no credit for the rest of an incident that an alarm only touches."""
    starts, grid = trial.starts[trial.starts >= trial.scored_from], trial.grid
    spans = ((grid.start_of(grid.bucket_of(t.start)), t.end + 1) for t in trial.targets)
    known = _within(starts, spans)
    flagged = _within(starts, ((episode.started_at, episode.ended_at) for episode in episodes))
    return PointTally(len(starts), *(int(held.sum()) for held in (known, flagged, known & flagged)))


def _within(starts: Times, spans: Iterable[tuple[int, int]]) -> NDArray[np.bool_]:
    held = np.zeros(len(starts), np.bool_)
    for span in spans:
        held[slice(*np.searchsorted(starts, span))] = True
    return held
