"""Places a monitor in its consumer group."""

from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

_OWNER = b"owner"


class WholeTopicAssignor:
    """Gives all partitions to one member, which is right however the topic is keyed.

    The others stand by. The owner keeps its place, since moving means loading all state again.
    """

    name = "sapma-whole-topic"
    version = 0

    def __init__(self) -> None:
        self._owns = False

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(self.version, list(topics), _OWNER * self._owns)

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        owner = min(members, key=lambda member: (members[member].user_data != _OWNER, member))
        everything = [
            (topic, sorted(cluster.partitions_for_topic(topic) or ()))
            for topic in members[owner].subscription
        ]
        return {
            member: ConsumerProtocolMemberAssignment(
                self.version, everything if member == owner else [], b""
            )
            for member in members
        }

    def on_assignment(self, assignment: Any) -> None:
        self._owns = bool(assignment.partitions())
