"""Places a monitor's shards in its consumer group."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from msgspec import msgpack

Place = tuple[str, int]
Shard = tuple[Place, ...]


class ShardAssignor:
    """Spreads shards evenly, and moves as few as it can, since a move loads all state again.

    A monitor is one shard, which is right however its topic is keyed, and other members stand by.
    With `by_partition`, each partition is one.
    """

    version = 0

    def __init__(self, by_partition: bool) -> None:
        # Kafka admits no member with another name, so workers cannot disagree on what a shard is.
        self.name = "sapma-by-partition" if by_partition else "sapma-whole-topic"
        self._by_partition = by_partition
        self._held: list[Place] = []

    def metadata(self, topics: Iterable[str]) -> Any:
        held = msgpack.encode(self._held)
        return ConsumerProtocolMemberMetadata(self.version, list(topics), held)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        topics = {topic for member in members.values() for topic in member.subscription}
        places = sorted((t, at) for t in topics for at in cluster.partitions_for_topic(t) or ())
        shards: list[Shard] = (
            [(place,) for place in places] if self._by_partition else [tuple(places)]
        )
        held = {name: msgpack.decode(members[name].user_data, type=set[Place]) for name in members}
        return {
            name: ConsumerProtocolMemberAssignment(self.version, _by_topic(own), b"")
            for name, own in _deal(shards, held).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self._held = [tuple(place) for place in assignment.partitions()]


def _deal(shards: list[Shard], held: Mapping[str, set[Place]]) -> dict[str, list[Shard]]:
    hands: dict[str, list[Shard]] = {name: [] for name in sorted(held)}

    def size(name: str) -> int:
        return len(hands[name])

    free = []
    for shard in shards:
        if owners := [name for name in hands if not held[name].isdisjoint(shard)]:
            hands[owners[0]].append(shard)
        else:
            free.append(shard)
    for shard in free:
        hands[min(hands, key=size)].append(shard)
    while size(most := max(hands, key=size)) > size(least := min(hands, key=size)) + 1:
        hands[least].append(hands[most].pop())
    return hands


def _by_topic(shards: list[Shard]) -> list[tuple[str, list[int]]]:
    partitions: dict[str, list[int]] = {}
    for shard in shards:
        for topic, partition in shard:
            partitions.setdefault(topic, []).append(partition)
    return list(partitions.items())
