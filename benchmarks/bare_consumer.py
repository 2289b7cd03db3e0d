"""The ceiling: an aiokafka loop that reads a topic and does nothing else.

Usage: bare_consumer.py BOOTSTRAP_SERVERS TOPIC EVENTS
"""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer


async def read(servers: str, topic: str, events: int) -> None:
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=servers, auto_offset_reset="earliest"
    ) as consumer:
        while events > 0:
            batches = await consumer.getmany(timeout_ms=1000)
            events -= sum(map(len, batches.values()))


if __name__ == "__main__":
    asyncio.run(read(sys.argv[1], sys.argv[2], int(sys.argv[3])))
