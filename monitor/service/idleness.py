"""Which partitions are idle: read to their end, and silent since."""

from collections.abc import Collection, Iterable

from sinks.times import SECOND

IDLE_AFTER = 2 * SECOND


class Idleness:
    """Times come from a monotonic clock. Lag, or a lost broker, is never idleness."""

    def __init__(self, partitions: Iterable[int], now: int) -> None:
        self._quiet_since = dict.fromkeys(partitions, now)
        self.idle: set[int] = set()

    def heard(self, partitions: Collection[int], now: int) -> None:
        if partitions and self._all_idle:
            partitions = list(self.idle)  # The others may have a backlog only a moment behind.
        self._quiet_since |= dict.fromkeys(partitions, now)
        self.idle.difference_update(partitions)

    def review(self, at_end: Collection[int], now: int) -> None:
        """The broker has just shown these partitions, and no others, to be read to their end."""
        self._quiet_since |= dict.fromkeys(self._quiet_since.keys() - at_end, now)
        self.idle = {at for at in at_end if now - self._quiet_since[at] >= IDLE_AFTER}

    def all_silent_for(self, now: int) -> int | None:
        return now - max(self._quiet_since.values()) if self._all_idle else None

    @property
    def _all_idle(self) -> bool:
        return len(self.idle) == len(self._quiet_since)
