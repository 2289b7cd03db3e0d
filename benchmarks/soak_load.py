"""The soak's traffic: twelve hosts with incidents and drift, on a topic keyed by host."""

import asyncio
import json
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event

import numpy as np
from aiokafka import AIOKafkaProducer

from sinks.times import MINUTE

START = 1_735_689_600_000  # 2025-01-01
HOSTS, PARTITIONS = 12, 4
EVENTS_A_MINUTE = 120
HISTORY_MINUTES = 720  # sent at once, so that detectors are warm from the first disturbance on
MINUTES_A_SECOND = 4
WATCH = {
    "by": ["host"],
    "where": {"env": "prod"},
    "lateness": "3m",
    "max_silence": "5m",  # Otherwise each partition would learn its own.
    "retention": "365d",
    "metrics": {
        "requests": {"agg": "count"},
        "latency": {"agg": "p95", "field": "ms"},
        "amount": {"agg": "mean", "field": "amount"},
    },
    "drift": {"fields": ["amount"], "window": "30m"},
}


def minute_of_events(seed: int, minute: int) -> list[tuple[int, bytes]]:
    """(partition, message) pairs. A few are filtered out, and a few are invalid."""
    random = np.random.default_rng([seed, minute])
    hosts = random.integers(0, HOSTS, EVENTS_A_MINUTE)
    times = START + minute * MINUTE + np.sort(random.integers(0, MINUTE, EVENTS_A_MINUTE))
    flaws = random.random(EVENTS_A_MINUTE)
    if minute == 0:  # Every partition begins at the same moment, and so is covered alike.
        hosts[:HOSTS], times[:HOSTS], flaws[:HOSTS] = range(HOSTS), START, 1
    slow = (minute + 40 * hosts) % 480 < 6
    drifted = (minute + 200 * hosts) % 2400 >= 2250
    columns = (
        *(hosts, times, flaws),
        random.lognormal(4 + 2.5 * slow, 0.3).round(2),
        random.normal(50 + 25 * drifted, 8).round(2),
    )
    events = []
    for host, time, flaw, ms, amount in zip(*(own.tolist() for own in columns), strict=True):
        event = {"timestamp": time, "host": f"h{host}", "ms": ms, "amount": amount, "env": "prod"}
        event |= {"ms": "slow"} if flaw < 0.002 else {"env": "test"} if flaw < 0.03 else {}
        events.append((host % PARTITIONS, json.dumps(event).encode()))
    return events


def send_load(servers: str, topic: str, seed: int, sent: "Synchronized[int]", stop: Event) -> None:
    """`sent` counts the minutes of events that the broker holds."""

    async def send() -> None:
        settings = {"enable_idempotence": True, "linger_ms": 5}
        async with AIOKafkaProducer(bootstrap_servers=servers, **settings) as producer:
            while sent.value < HISTORY_MINUTES or not stop.is_set():
                span = 30 if sent.value < HISTORY_MINUTES else 1
                deliveries = [
                    await producer.send(topic, message, partition=partition)
                    for minute in range(sent.value, sent.value + span)
                    for partition, message in minute_of_events(seed, minute)
                ]
                await asyncio.gather(*deliveries, asyncio.sleep(1 / MINUTES_A_SECOND / span))
                sent.value += span

    asyncio.run(send())
