"""Throwaway topics."""

import asyncio
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient

from monitor.config.kafka import Kafka
from monitor.service.produce import open_topic

Keyed = Iterable[tuple[int, bytes]]
_BATCH_BYTES = 128 * 1024


async def send_keyed(servers: str, topic: str, partitions: int, messages: Keyed) -> None:
    """Each key's number picks its partition."""
    async with AIOKafkaProducer(bootstrap_servers=servers, max_batch_size=_BATCH_BYTES) as producer:
        batches = [producer.create_batch() for _ in range(partitions)]
        for key, message in messages:
            at = key % partitions
            while batches[at].append(key=b"%d" % key, value=message, timestamp=None) is None:
                await (await producer.send_batch(batches[at], topic, partition=at))
                batches[at] = producer.create_batch()
        for at, batch in enumerate(batches):
            if batch.record_count():
                await (await producer.send_batch(batch, topic, partition=at))


@contextmanager
def temporary_topic(servers: str, partitions: int, messages: Keyed = ()) -> Iterator[str]:
    topic = f"sapma-benchmark-{uuid.uuid4().hex[:8]}"

    async def fill() -> None:
        async with open_topic(Kafka(bootstrap_servers=servers), topic, partitions):
            await send_keyed(servers, topic, partitions, messages)

    async def delete() -> None:
        admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        await admin.start()
        await admin.delete_topics([it for it in await admin.list_topics() if topic in it])
        await admin.close()

    asyncio.run(fill())
    try:
        yield topic
    finally:
        asyncio.run(delete())
