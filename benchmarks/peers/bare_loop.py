"""The ceiling: an aiokafka loop that reads a topic and does nothing else.

Usage: bare_loop.py BOOTSTRAP_SERVERS TOPIC EVENTS [GC_THRESHOLD]
"""

import asyncio
import gc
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
    for threshold in sys.argv[4:]:
        gc.freeze()
        gc.set_threshold(int(threshold))
    asyncio.run(read(sys.argv[1], sys.argv[2], int(sys.argv[3])))
