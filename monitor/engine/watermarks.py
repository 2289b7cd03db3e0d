"""How far each partition has come in event time."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from detectors.kernel import kernel
from monitor.engine.aggregates.base import Ints
from monitor.engine.pieces import pack, unpack

RECENT = 15
NEVER = -(2**62)


@kernel
def _progress_before_each(times: Ints, progress: int) -> Ints:
    """The running maximum of the median of the last 15 times. `times` begins with 15 old ones."""
    result = np.empty(len(times) - RECENT + 1, np.int64)
    window = np.sort(times[:RECENT])
    result[0] = progress
    for at in range(RECENT, len(times)):
        hole = 0
        while window[hole] != times[at - RECENT]:
            hole += 1
        while hole > 0 and window[hole - 1] > times[at]:
            window[hole] = window[hole - 1]
            hole -= 1
        while hole < RECENT - 1 and window[hole + 1] < times[at]:
            window[hole] = window[hole + 1]
            hole += 1
        window[hole] = times[at]
        result[at - RECENT + 1] = progress = max(progress, window[RECENT // 2])
    return result


@dataclass
class _Partition:
    recent: Ints = field(default_factory=lambda: np.full(RECENT, NEVER))
    progress: int = NEVER
    idle: bool = False


class Watermarks:
    """Progress follows a median, so that one wrong clock makes nobody else late."""

    def __init__(self, lateness: int) -> None:
        self._lateness = lateness
        self._partitions: dict[int, _Partition] = {}

    def expect(self, partitions: Iterable[int]) -> None:
        """Any other partition is gone, and must not hold buckets open."""
        self._partitions = {at: self._partitions.get(at) or _Partition() for at in partitions}

    def advance(self, partition: int, times: Ints) -> Ints:
        """The partition's watermark as each of these events found it."""
        if self.all_idle:
            self.wake()  # The others may have a backlog that is only a moment behind.
        own = self._partitions[partition]
        times = np.concatenate((own.recent, times))
        progress = _progress_before_each(times, own.progress)
        own.recent, own.progress, own.idle = times[-RECENT:].copy(), int(progress[-1]), False
        return progress[:-1] - self._lateness

    def set_idle(self, partition: int) -> None:
        """The partition holds no bucket open until its next event."""
        self._partitions[partition].idle = True

    def wake(self) -> None:
        for own in self._partitions.values():
            own.idle = False

    def caught_up(self, partition: int, now: int, idle: bool) -> None:
        """The partition is read to its end, so its newest plausible time can be trusted."""
        own = self._partitions[partition]
        own.idle = idle
        # A time far ahead of the latest arrivals came from a wrong clock. The very last arrival
        # has nothing to confirm it, and is believed only once no more come.
        vouched = int(own.recent[-1 if idle else -2 :].min()) + self._lateness
        own.progress = int(own.recent[own.recent <= min(vouched, now)].max(initial=own.progress))

    def progress(self, partition: int) -> int:
        return self._partitions[partition].progress

    @property
    def all_idle(self) -> bool:
        return all(own.idle for own in self._partitions.values())

    @property
    def stream_progress(self) -> int:
        """What every active partition has passed; with none active, what any has."""
        partitions = self._partitions.values()
        if self.all_idle:
            return max((own.progress for own in partitions), default=NEVER)
        return min(own.progress for own in partitions if not own.idle)

    def checkpoint(self) -> bytes:
        return pack(
            {at: (own.recent.tolist(), own.progress) for at, own in self._partitions.items()}
        )

    def restore(self, piece: bytes) -> None:
        for partition, (recent, progress) in unpack(piece).items():
            self._partitions[partition] = _Partition(np.array(recent, np.int64), progress)
