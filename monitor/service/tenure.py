"""One worker's tenure of a monitor: its engine, and what is not yet committed."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Protocol

from monitor.config.models import Monitor
from monitor.engine.engine import Engine
from monitor.service.clock import Clock
from monitor.service.idleness import Idleness
from monitor.service.intake import take_in
from monitor.sources.messages import MessageDecoder, missing_fields
from sinks.records import Changes
from sinks.sql.database import Database
from sinks.sql.shards import claim
from sinks.times import MINUTE

log = logging.getLogger(__name__)

_FIELD_SAMPLE = 1000


class Record(Protocol):
    offset: int
    value: bytes | None


class Tenure:
    """Every method may block. Call them from one thread at a time."""

    def __init__(self, monitor: Monitor, database: Database, clock: Clock) -> None:
        """Takes the monitor over, and carries on from its last commit."""
        self._monitor, self._clock, self._topic = monitor, clock, monitor.topic or ""
        self._shard = claim(database, monitor.name, 0, monitor.config_hash(), monitor.settings())
        self._decoder = MessageDecoder(monitor)
        self._engine = Engine(monitor)
        self._idleness = Idleness((), 0)
        self._pending = self._restore()
        self._unanswered: Changes | None = None
        # By partition: the next offset to read.
        self.offsets = {
            at: n for (topic, at), n in self._shard.offsets.items() if topic == self._topic
        }
        self._unsampled: list[bytes | None] | None = []
        self._closed_until: int | None = None
        self._prune_at = 0

    def _restore(self) -> Changes:
        shard, engine = self._shard, self._engine
        changes, edited = engine.restore(shard.load_state(), shard.open_alarms())
        if edited:
            log.warning("%s: history starts again for %s.", shard.monitor, ", ".join(edited))
        if (since := engine.needs_buckets_from) is not None:
            for chunk in shard.read_buckets(since):
                engine.relearn(chunk)
        return changes

    def start(self, offsets: Mapping[int, int]) -> None:
        """These partitions are about to be read from these offsets."""
        self._engine.watermarks.expect(offsets)
        self._engine.watermarks.wake()
        self._idleness = Idleness(offsets, self._clock.monotonic())
        self.move_to(offsets)
        self.offsets = dict(offsets)  # A topic made anew may have fewer partitions.

    def move_to(self, offsets: Mapping[int, int]) -> None:
        moved = {at: offset for at, offset in offsets.items() if self.offsets.get(at) != offset}
        self._pending.offsets |= {(self._topic, at): offset for at, offset in moved.items()}
        self.offsets |= moved

    def worth_reading(self, partitions: set[int]) -> set[int]:
        """All but those that run far ahead. An idle one is behind nobody: it may never move."""
        return partitions - self._engine.running_ahead(partitions - self._idleness.idle)

    def read(self, fetched: Mapping[int, Sequence[Record]]) -> None:
        # Invalid records tell no time, so a partition that has only those counts as silent.
        heard = [at for at, records in fetched.items() if self._read_partition(at, records)]
        self._idleness.heard(heard, self._clock.monotonic())
        self._keep(self._engine.settle())

    def _read_partition(self, partition: int, records: Sequence[Record]) -> int:
        """Returns how many of the records are valid."""
        payloads = list(map(attrgetter("value"), records))
        batch = self._decoder.decode(
            payloads,
            position=lambda at: f"{self._topic}[{partition}]@{records[at].offset}",
            latest=self._clock.now() + self._monitor.max_future,
        )
        self._pending.extend(take_in(self._engine, partition, batch))
        self.move_to({partition: records[-1].offset + 1})
        self._check_fields(payloads)
        return len(batch.events)

    def _check_fields(self, payloads: list[bytes | None]) -> None:
        if self._unsampled is not None:
            self._unsampled += payloads[:_FIELD_SAMPLE]
            if len(self._unsampled) >= _FIELD_SAMPLE:
                for sentence in missing_fields(self._monitor, self._unsampled):
                    log.warning("%s", sentence)
                self._unsampled = None

    def review(self, at_end: Collection[int], may_tick: bool) -> None:
        """The broker has just confirmed that these partitions are read to their end."""
        now, monotonic = self._clock.now(), self._clock.monotonic()
        self._idleness.review(at_end, monotonic)
        watermarks = self._engine.watermarks
        watermarks.wake()
        for partition in at_end:
            watermarks.caught_up(partition, now, partition in self._idleness.idle)
        self._keep(self._engine.settle())
        if may_tick and (silent_for := self._idleness.all_silent_for(monotonic)) is not None:
            self._keep(self._engine.tick(silent_for, now))

    def stop_waiting_for(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._engine.watermarks.set_idle(partition)
        self._keep(self._engine.settle())

    def _keep(self, stream: Iterable[Changes]) -> None:
        for changes in stream:
            self._pending.extend(changes)

    def commit(self, even_if_empty: bool = False) -> Changes:
        """If this raises `StoreUnavailable`, call it again before anything else."""
        if self._unanswered is None:
            if self._pending == Changes() and not even_if_empty:
                return Changes()
            self._pending.state |= self._engine.checkpoint()
            self._unanswered, self._pending = self._pending, Changes()
        self._shard.commit(self._unanswered)
        stored, self._unanswered = self._unanswered, None
        self._closed_until = stored.closed_until or self._closed_until
        return stored

    def prune(self) -> None:
        """One small step, right after a commit. It keeps what a restart would read."""
        if self._closed_until is None or self._clock.monotonic() < self._prune_at:
            return
        before = self._closed_until - self._monitor.retention
        needed = self._engine.needs_buckets_from
        if not self._shard.prune(before if needed is None else min(before, needed)):
            self._prune_at = self._clock.monotonic() + MINUTE
