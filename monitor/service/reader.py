"""Reads one monitor's topic. Where to read from is always the caller's word, never Kafka's."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from monitor.config.kafka import Kafka
from monitor.errors import InputError, did_you_mean
from monitor.service.assignor import WholeTopicAssignor
from monitor.service.kafka_client import client_settings, unreachable

Offsets = dict[int, int]  # by partition
_POLL_MS = 200
_ANSWER_SECONDS = 5
_LEAVE_SECONDS = 2


class MissingTopic(InputError):
    """Whatever creates the topic may yet do so."""


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, kafka: Kafka, monitor: str, topic: str) -> None:
        self._kafka, self._monitor, self._topic = kafka, monitor, topic
        self.partitions: set[int] = set()
        self._is_started = self.is_standing_by = False
        self.needs_seek = False  # Until then, no record or position can be trusted.
        self._consumer = AIOKafkaConsumer(
            **client_settings(kafka),
            client_id="sapma",
            group_id=f"{kafka.group}.{monitor}",
            partition_assignment_strategy=(WholeTopicAssignor(),),
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            # Waiting a moment makes batches, whose cost is nearly the same at any size.
            fetch_min_bytes=256 * 1024,
            fetch_max_wait_ms=_POLL_MS,
            max_partition_fetch_bytes=2 * 1024 * 1024,
            metadata_max_age_ms=30_000,
        )

    async def join(self) -> None:
        """Joins the monitor's group. After `MissingTopic` it may be called again."""
        try:
            if not self._is_started:
                await self._consumer.start()
                self._is_started = True
            topics = await self._consumer.topics()
        except KafkaError:
            raise unreachable(self._kafka) from None
        if self._topic not in topics:
            hint = did_you_mean(self._topic, sorted(topics)) if topics else "Create it first."
            raise MissingTopic(
                f'monitor "{self._monitor}": Kafka has no topic "{self._topic}" '
                f"that this client may see. {hint}"
            )
        self._consumer.subscribe([self._topic], listener=self)

    async def leave(self) -> None:
        # In a task of its own, since `stop` can raise the cancellation of one of its fetches.
        stopping = asyncio.gather(self._consumer.stop(), return_exceptions=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping, _LEAVE_SECONDS)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.partitions, self.is_standing_by = set(), False

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # No await may come before the pause, or records from Kafka's own offsets slip through.
        self._consumer.pause(*assigned)
        self.partitions, self.needs_seek = {place.partition for place in assigned}, True
        self.is_standing_by = not assigned

    async def bounds(self) -> tuple[Offsets, Offsets]:
        """Each partition's first offset, and the one after its last."""
        places = self._places(self.partitions)
        async with asyncio.timeout(_ANSWER_SECONDS):
            firsts = await self._consumer.beginning_offsets(places)
            return _by_partition(firsts), _by_partition(await self._consumer.end_offsets(places))

    def seek(self, offsets: Mapping[int, int]) -> None:
        for place in self._places(self.partitions):
            self._consumer.seek(place, offsets[place.partition])
            self._consumer.resume(place)
        self.needs_seek = False

    async def poll(self, partitions: Collection[int]) -> dict[int, list[ConsumerRecord]]:
        """With no partitions named, reads all that are not paused."""
        try:
            async with asyncio.timeout(1):  # `getmany` has no limit while the group rebalances.
                places = self._places(partitions)
                return _by_partition(await self._consumer.getmany(*places, timeout_ms=_POLL_MS))
        except TimeoutError:
            pass
        except (NoOffsetForPartitionError, OffsetOutOfRangeError):
            self.needs_seek = True  # Even a paused partition asks for its place in a new group.
        return {}

    async def positions(self) -> Offsets:
        """Ahead of the last record's offset where transaction markers follow it."""
        async with asyncio.timeout(_ANSWER_SECONDS):
            places = self._places(self.partitions)
            return {place.partition: await self._consumer.position(place) for place in places}

    def _lag(self, positions: Mapping[int, int]) -> Offsets:
        """As of the last fetch. Records of a transaction that is still open count too."""
        places = self._consumer.assignment()
        ends = {place.partition: self._consumer.highwater(place) for place in places}
        return {at: max(0, (end or 0) - positions.get(at, 0)) for at, end in ends.items()}

    def total_lag(self, positions: Mapping[int, int]) -> int:
        return sum(self._lag(positions).values())

    async def read_to_end(self, positions: Mapping[int, int]) -> set[int]:
        """Asks the broker, so that one that is lost never looks like one with nothing to say."""
        if not (likely := [at for at, lag in self._lag(positions).items() if not lag]):
            return set()
        async with asyncio.timeout(_ANSWER_SECONDS):
            ends = _by_partition(await self._consumer.end_offsets(self._places(likely)))
        return {at for at, end in ends.items() if positions.get(at, -1) >= end}

    async def publish(self, offsets: Mapping[int, int]) -> None:
        """Only lag tools read these offsets, so a failure costs nothing."""
        with suppress(TimeoutError, KafkaError):
            places = {TopicPartition(self._topic, at): offset for at, offset in offsets.items()}
            await asyncio.wait_for(self._consumer.commit(places), 1)

    def _places(self, partitions: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition) for partition in sorted(partitions)]


def _by_partition(by_place: Mapping[TopicPartition, Any]) -> dict[int, Any]:
    return {place.partition: value for place, value in by_place.items()}
