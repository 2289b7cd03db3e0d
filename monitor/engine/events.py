"""The engine's input: valid events of one partition, as columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Events:
    """Events in arrival order. Those that `where` filters out still show the stream is alive."""

    times: NDArray[np.int64]  # milliseconds since the epoch
    selected: NDArray[np.bool_]  # passed the monitor's `where`
    keys: NDArray[np.int64]  # `stable_hash` of the series' name; anything where not selected
    # One column for each metric, NaN where that metric skips the event. A `count` holds 1,
    # a `share` 0 or 1, and a `distinct` the `unit_hash` of the value's text.
    values: Mapping[str, NDArray[np.float64]]
    series_names: Mapping[int, str]  # has at least the key of every selected event

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Events":
        values = {metric: column[rows] for metric, column in self.values.items()}
        return Events(
            self.times[rows], self.selected[rows], self.keys[rows], values, self.series_names
        )
