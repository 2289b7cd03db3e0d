"""The script that a team would write: aiokafka, json and river. It stores nothing.

Usage: river_script.py BOOTSTRAP_SERVERS TOPIC EVENTS
"""

import asyncio
import json
import sys
from collections import defaultdict
from datetime import datetime

from aiokafka import AIOKafkaConsumer
from scoring import score


async def watch(servers: str, topic: str, events: int) -> None:
    buckets = defaultdict(lambda: defaultdict(lambda: [[], 0]))  # by minute and key
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=servers, auto_offset_reset="earliest"
    ) as consumer:
        progress = dict.fromkeys(consumer.partitions_for_topic(topic), 0.0)
        while events > 0:
            for place, records in (await consumer.getmany(timeout_ms=1000)).items():
                for record in records:
                    event = json.loads(record.value)
                    time = datetime.fromisoformat(event["timestamp"]).timestamp()
                    cell = buckets[time // 60][event["service"]]
                    cell[0].append(event["latency_ms"])
                    cell[1] += event["status"] >= 500
                events, progress[place.partition] = events - len(records), time
            closed = (min(progress.values()) - 30) // 60
            for minute in sorted(minute for minute in buckets if minute < closed):
                for key, (latencies, errors) in buckets.pop(minute).items():
                    score(key, latencies, errors)


if __name__ == "__main__":
    asyncio.run(watch(sys.argv[1], sys.argv[2], int(sys.argv[3])))
