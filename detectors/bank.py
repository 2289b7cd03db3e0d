"""Stages whose state is kept, stored and dropped together."""

from collections.abc import Mapping

import numpy as np

from detectors.base import Ints, Records, Stage

# Raise this when a record's meaning changes: stored state is then rebuilt from buckets.
STATE_VERSION = 1


class Bank:
    stages: dict[str, Stage]

    @property
    def layout(self) -> str:
        """A snapshot fits only a bank with the same layout."""
        return repr((STATE_VERSION, {name: s.RECORD.descr for name, s in self.stages.items()}))

    def reserve(self, series: int) -> None:
        for stage in self.stages.values():
            stage.reserve(series)

    def forget(self, series: Ints) -> None:
        for stage in self.stages.values():
            stage.state[series] = np.zeros(1, stage.RECORD)

    def snapshot(self, series: Ints) -> dict[str, Records]:
        return {name: stage.state[series] for name, stage in self.stages.items()}

    def restore(self, series: Ints, snapshot: Mapping[str, Records]) -> None:
        for name, stage in self.stages.items():
            stage.state[series] = snapshot[name]
