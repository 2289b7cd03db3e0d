"""Which partitions are idle: read to their end, and silent since."""

from collections.abc import Collection, Iterable

from sinks.times import SECOND

IDLE_AFTER = 2 * SECOND


class Idleness:
    """Times come from a monotonic clock. Lag, or a lost broker, is never idleness."""

    def __init__(self, partitions: Iterable[int], now: int) -> None:
        self._quiet_since = dict.fromkeys(partitions, now)
        self._all_idle = False

    def heard(self, partitions: Collection[int], now: int) -> None:
        if partitions and self._all_idle:
            self.doubt(now)  # The others may have a backlog that is only a moment behind.
        self._quiet_since |= dict.fromkeys(partitions, now)

    def doubt(self, now: int) -> None:
        """Nothing is known of any partition: each must prove its silence again."""
        self._quiet_since, self._all_idle = dict.fromkeys(self._quiet_since, now), False

    def review(self, at_end: Collection[int], now: int) -> set[int]:
        """The idle ones, given those that the broker has just shown to be read to their end."""
        self._quiet_since |= dict.fromkeys(self._quiet_since.keys() - at_end, now)
        idle = {at for at in at_end if now - self._quiet_since[at] >= IDLE_AFTER}
        self._all_idle = len(idle) == len(self._quiet_since)
        return idle

    def all_silent_for(self, now: int) -> int | None:
        return now - max(self._quiet_since.values()) if self._all_idle else None
