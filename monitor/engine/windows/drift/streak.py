"""Windows in a row: faint ones that add up, and ones that depart."""

from collections.abc import Callable, Sequence
from math import inf

from msgspec import Struct

from monitor.engine.windows.drift.limits import View
from monitor.engine.windows.drift.samples import DETAIL, NOTHING, Sample

# Shares of the threshold.
STILL_AWAY, _FAINT = 0.5, 0.2
_WINDOWS_TOGETHER, _CALM_WINDOWS = 3, 2

Slotted = tuple[int, Sample]
Scored = tuple[View, float]


class Streak(Struct):
    """It takes less to stay away than to leave, and two calm windows to end."""

    away: int = 0
    calm: int = 0
    faint: list[Slotted] = []

    def strongest(
        self,
        window: Slotted,
        alone: Scored,
        together: Callable[[list[Slotted]], Scored],
        threshold: float,
    ) -> Scored:
        """A window that is only faintly different is also judged with those just before it."""
        if not _FAINT * threshold <= alone[1] < threshold:
            self.faint = []
            return alone
        run = [*self.faint, (window[0], NOTHING.plus(window[1], inf, DETAIL))]
        self.faint = run[1 - _WINDOWS_TOGETHER :]
        return max(alone, together(run), key=lambda one: one[1]) if len(run) > 1 else alone

    def follow(self, score: float, threshold: float) -> bool:
        """Whether this window departs."""
        departs = score >= threshold * (STILL_AWAY if self.away else 1)
        self.away, self.calm = self.away + departs, 0 if departs else self.calm + 1
        if self.calm >= _CALM_WINDOWS:
            self.away = self.calm = 0
        return departs


def added(run: Sequence[Slotted]) -> Sample:
    total = NOTHING
    for _, sample in run:
        total = total.plus(sample, inf, 2 * DETAIL)
    return total
