"""How far each partition has come in event time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.base import Records
from monitor.engine import strays
from monitor.engine.aggregates.base import Ints
from monitor.engine.pieces import pack, unpack
from monitor.engine.progress import NEVER, RECENT, TRIAL, at_start, follow, longest_step

__all__ = ["NEVER", "Refused", "Watermarks"]


class Refused(NamedTuple):
    """What became of the events that are in no bucket."""

    late: NDArray[np.bool_]
    delays: Ints  # how far behind the stream each event was
    too_far_ahead: NDArray[np.bool_]
    already_known: NDArray[np.bool_]  # from the time that files have stood for


@dataclass
class _Partition:
    recent: Ints = field(default_factory=lambda: np.full(RECENT, NEVER))
    state: Records = field(default_factory=at_start)
    stray_buckets: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    idle_until: int | None = None  # the present, as of which it is known to have nothing more

    @property
    def progress(self) -> int:
        return int(self.state["progress"][0])

    @property
    def idle(self) -> bool:
        return self.idle_until is not None


class Watermarks:
    def __init__(self, lateness: int, width: int) -> None:
        self._lateness, self._width = lateness, width
        self._partitions: dict[int, _Partition] = {}

    def expect(self, partitions: Iterable[int]) -> None:
        """Any other partition is gone, and must not hold buckets open."""
        self._partitions = {at: self._partitions.get(at) or _Partition() for at in partitions}

    def advance(self, partition: int, times: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """The partition's progress as each event found it, and those too far ahead to keep."""
        if self.all_idle:
            self.wake()  # The others may have a backlog that is only a moment behind.
        own, width = self._partitions[partition], self._width
        with_recent = np.concatenate((own.recent, times))
        progress, fronts = follow(own.state, with_recent, self._lateness)
        own.recent, own.idle_until = with_recent[-RECENT:].copy(), None
        refused = times > fronts + strays.NEAR * width
        if len(far := np.flatnonzero(refused)):
            buckets, passed = times[far] // width, progress[far] // width
            own.stray_buckets, refused[far] = strays.make_room(
                own.stray_buckets, buckets, passed, strays.MOST_STRAY_BUCKETS
            )
        return progress, refused

    def set_idle(self, partition: int, now: int = -NEVER) -> None:
        """The partition holds no bucket before `now` open, until its next event."""
        own = self._partitions[partition]
        own.idle_until, state = now, own.state[0]
        if state["ahead"] and (own.progress == NEVER or not self._is_disputed(own)):
            state["progress"] = max(own.progress, min(state["clock"], now))

    def wake(self) -> None:
        for own in self._partitions.values():
            own.idle_until = None

    def caught_up(self, partition: int, now: int, idle: bool) -> None:
        """The partition is read to its end, so its newest plausible time can be trusted."""
        own, lateness = self._partitions[partition], self._lateness
        own.idle_until, state = None, own.state[0]
        if idle:
            self.set_idle(partition, now)
        # A time far ahead of the latest arrivals came from a wrong clock. The very last arrival
        # has nothing to confirm it, and is believed only once no more come.
        vouched = int(own.recent[-1 if idle else -2 :].min()) + lateness
        times = own.recent[own.recent <= min(vouched, now)]
        is_present = times >= now - lateness
        if not idle or self._is_disputed(own):  # Then only the daemon's clock vouches for a leap.
            times = times[is_present | (times <= own.progress + longest_step(own.state, lateness))]
        state["progress"] = times.max(initial=own.progress)
        if is_present.any() or own.progress >= state["clock"]:
            state["ahead"] = 0

    def _is_disputed(self, own: _Partition) -> bool:
        """Whether a leap has lately proved to be a wrong clock."""
        refuted_at = int(own.state["refuted_at"][0])
        return refuted_at != NEVER and own.progress - refuted_at < self._lateness + TRIAL

    def progress(self, partition: int) -> int:
        return self._partitions[partition].progress

    @property
    def all_idle(self) -> bool:
        return all(own.idle for own in self._partitions.values())

    @property
    def stream_progress(self) -> int:
        """What every active partition has passed; with none active, what any has.

        An idle one yields only up to the present, as the others may carry just a fast clock.
        """
        partitions = self._partitions.values()
        furthest = max((own.progress for own in partitions), default=NEVER)
        return min([furthest, *(max(own.progress, own.idle_until or NEVER) for own in partitions)])

    def checkpoint(self) -> bytes:
        return pack(
            {
                at: (own.recent.tolist(), own.state.tolist(), own.stray_buckets.tolist())
                for at, own in self._partitions.items()
            }
        )

    def restore(self, piece: bytes) -> None:
        for partition, (recent, (state,), held) in unpack(piece).items():
            own = _Partition(np.array(recent, np.int64), stray_buckets=np.array(held, np.int64))
            own.state[0], self._partitions[partition] = tuple(state), own
