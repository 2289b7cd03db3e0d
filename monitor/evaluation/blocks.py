"""Two configs' catches, misses and false alarms, counted in the same blocks of time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.evaluation.bootstrap import Blocks
from monitor.evaluation.events import match
from monitor.evaluation.history import History
from monitor.evaluation.incidents import by_series
from monitor.evaluation.leeway import Leeway
from monitor.evaluation.trial import set_up
from sinks.evaluations import Incident
from sinks.times import DAY

_FEWEST, _MOST = 10, 100


def count_blocks(
    a: Sequence[History],
    b: Sequence[History],
    incidents: Mapping[str, Sequence[Incident]],
    leeway: Leeway,
) -> Iterator[Blocks]:
    """A config that does not watch a series misses its incidents."""
    sides = [{history.monitor: history for history in side} for side in (a, b)]
    for monitor in sorted(sides[0].keys() | sides[1].keys()):
        pair, known = [side.get(monitor) for side in sides], by_series(incidents[monitor])
        for series in sorted({name for history in pair if history for name in history.spans}):
            watching = [
                history if history and series in history.spans else None for history in pair
            ]
            yield _count(watching, series, known[series], leeway)


def _count(
    pair: Sequence[History | None], series: str, incidents: Sequence[Incident], leeway: Leeway
) -> Blocks:
    trials = [set_up(history, series, incidents, leeway) if history else None for history in pair]
    # One warm-up for both, or they would be scored on different incidents.
    scored_from = next(filter(None, trials)).scored_from
    trials = [trial and replace(trial, scored_from=scored_from) for trial in trials]
    watched = list(filter(None, trials))
    start = min(trial.scored_span[0] for trial in watched)
    length = max(max(trial.scored_span[1] for trial in watched) - start, 1)
    count = min(max(length // DAY, _FEWEST), _MOST)
    blocks = np.zeros((count, 2, 3), np.int64)
    for side, (history, trial) in enumerate(zip(pair, trials, strict=True)):
        outcome = match(trial or watched[0], history.episodes(series) if history else [])
        for column, times in enumerate((outcome.caught, outcome.missed, outcome.false_alarms)):
            for time in times:
                blocks[min(max((time - start) * count // length, 0), count - 1), side, column] += 1
    return blocks
