"""Scores alarms on a labelled set: a folder with series/NAME.csv and labels.csv.

labels.csv has the columns series,start,end. As in the Numenta Anomaly Benchmark, positions are
row numbers, and the first 15% of a series, at most 750 rows, is not scored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitor.config.models import Monitor
from monitor.engine.events import Events
from monitor.sources.files import read_files
from monitor.sources.incidents import read_incidents
from monitor.sources.inference import infer_monitor

SLACK_ROWS = 3
FALSE_ALARM_COST = 0.11  # NAB's standard profile, in which a miss costs 1
Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Series:
    monitor: Monitor
    events: list[Events]
    times: Rows  # of each row
    windows: Rows  # the first and last row of each incident


@dataclass(frozen=True)
class Score:
    nab: float
    caught: int
    incidents: int
    false_alarms: int

    @property
    def f1(self) -> float:
        return 2 * self.caught / (self.caught + self.false_alarms + self.incidents)


def load(folder: Path) -> list[Series]:
    incidents, loaded = sorted(read_incidents(folder / "labels.csv")), []
    for path in sorted((folder / "series").glob("*.csv")):
        monitor = infer_monitor(path).monitor
        moments = pd.to_datetime(pd.read_csv(path)[monitor.time], utc=True).dt.as_unit("ms")
        times = moments.astype("int64").cummax().to_numpy()
        spans = [(start, end + 1) for name, start, end in incidents if name == monitor.name]
        windows = np.searchsorted(times, np.reshape(spans, (-1, 2))) - (0, 1)
        events = [batch.events for batch in read_files([path], monitor, latest=2**62)]
        loaded.append(Series(monitor, events, times, windows))
    return loaded


def score(corpus: list[Series], raised_at: Callable[[Series], list[int]]) -> Score:
    points, caught, incidents, false_alarms = 0.0, 0, 0, 0
    for series in corpus:
        first_scored = min(int(0.15 * len(series.times)), 750)
        rows = np.unique(np.searchsorted(series.times, raised_at(series)) - 1)
        rows = rows[rows >= first_scored]
        windows = series.windows[series.windows[:, 1] >= first_scored]
        near = (rows >= windows[:, :1] - SLACK_ROWS) & (rows <= windows[:, 1:] + SLACK_ROWS)
        caught, incidents = caught + int(near.any(axis=1).sum()), incidents + len(windows)
        false_alarms += int((~near.any(axis=0)).sum())
        points += _nab_points(rows, windows)
    return Score(50 * (points / incidents + 1), caught, incidents, false_alarms)


def _nab_points(rows: Rows, windows: Rows) -> float:
    """A catch earns up to 1, more if early. An alarm outside costs less just after a window."""
    points, costs = 0.0, np.ones(len(rows))
    for first, last in windows:
        inside = rows[(rows >= first) & (rows <= last)]
        if len(inside):
            points += np.tanh(2.5 * (last - inside[0] + 1) / (last - first + 1)) / np.tanh(2.5)
        else:
            points -= 1
        past = np.maximum(rows[rows >= first] - last, 0) / max(last - first, 1)
        costs[rows >= first] = np.where(past > 3, 1, np.tanh(2.5 * past))
    return float(points - FALSE_ALARM_COST * costs.sum())
