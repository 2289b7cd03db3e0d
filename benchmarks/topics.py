"""Throwaway topics."""

import asyncio
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from aiokafka.admin import AIOKafkaAdminClient

from monitor.config.kafka import Kafka
from monitor.service.produce import open_topic


@contextmanager
def temporary_topic(servers: str, partitions: int, messages: Iterable[bytes] = ()) -> Iterator[str]:
    topic = f"sapma-benchmark-{uuid.uuid4().hex[:8]}"

    async def fill() -> None:
        async with open_topic(Kafka(bootstrap_servers=servers), topic, partitions) as writer:
            await writer.send(messages)

    async def delete() -> None:
        admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        await admin.start()
        await admin.delete_topics([topic])
        await admin.close()

    asyncio.run(fill())
    try:
        yield topic
    finally:
        asyncio.run(delete())
