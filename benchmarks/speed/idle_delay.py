"""The delay from a bucket's end plus `lateness` until its alarm can be read in SQL.

One `sapma run` watches a topic for each case. Each topic gets a history, then events in real time,
and then one bucket whose values are 50 times the usual.
"""

import asyncio
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from aiokafka import AIOKafkaProducer

from benchmarks.speed.measuring import SAPMA, Bench, report
from benchmarks.speed.topics import temporary_topic

BUCKET, LATENESS = 5, 2  # seconds
HISTORY_BUCKETS, LIVE_BUCKETS = 400, 4
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Case:
    events_a_bucket: int
    used_partitions: int
    empty_partitions: int
    goes_on: bool

    @property
    def name(self) -> str:
        partitions = f"{self.used_partitions} of {self.used_partitions + self.empty_partitions}"
        after = "more events" if self.goes_on else "silence"
        return f"{self.events_a_bucket} a bucket, {partitions} partitions, then {after}"


CASES = [
    Case(events, used, empty, goes_on)
    for events, (used, empty), goes_on in product([100, 1], [(1, 0), (3, 1)], [False, True])
]


async def publish(servers: str, topic: str, case: Case, slow_start: int) -> None:
    """Sends each event at its own time, so the history at once."""
    values = random.Random(0)
    first = slow_start - HISTORY_BUCKETS * BUCKET
    buckets = HISTORY_BUCKETS + 1 + case.goes_on * PATIENCE_SECONDS // BUCKET
    async with AIOKafkaProducer(bootstrap_servers=servers) as producer:
        for number in range(buckets * case.events_a_bucket):
            moment = first + (number + 0.5) * BUCKET / case.events_a_bucket
            if moment > time.time():
                await asyncio.sleep(moment - time.time())
            factor = 50 if slow_start <= moment < slow_start + BUCKET else 1
            event = {"timestamp": moment, "ms": factor * values.gauss(100, 3)}
            partition = number % case.used_partitions
            await producer.send(topic, json.dumps(event).encode(), partition=partition)


async def delay(servers: str, topic: str, case: Case, slow_start: int, database: Path) -> float:
    publisher = asyncio.create_task(publish(servers, topic, case, slow_start))
    due = slow_start + BUCKET + LATENESS
    await asyncio.sleep(slow_start - time.time())
    query = "select 1 from signals join alarms on id = alarm_id "
    query += "where monitor = ? and signals.observed > 1000"
    with closing(sqlite3.connect(database)) as connection:
        while not connection.execute(query, [case.name]).fetchall():
            if time.time() > due + PATIENCE_SECONDS:
                raise TimeoutError(f"No alarm came for: {case.name}.")
            await asyncio.sleep(0.05)
    seen = time.time()
    publisher.cancel()
    with suppress(asyncio.CancelledError):
        await publisher
    return seen - due


async def delays(servers: str, topics: dict[Case, str], database: Path) -> list[float]:
    slow_start = (int(time.time()) // BUCKET + 1 + LIVE_BUCKETS) * BUCKET
    return await asyncio.gather(
        *(delay(servers, topic, case, slow_start, database) for case, topic in topics.items())
    )


def measure(servers: str) -> list[float]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        topics = {
            case: stack.enter_context(
                temporary_topic(servers, case.used_partitions + case.empty_partitions)
            )
            for case in CASES
        }
        watch = {
            "bucket": f"{BUCKET}s",
            "lateness": f"{LATENESS}s",
            "metrics": {"latency": {"agg": "mean", "field": "ms"}},
        }
        config = {
            "kafka": {"bootstrap_servers": servers, "group": folder.name},
            "monitors": [{"name": c.name, "topic": topic} | watch for c, topic in topics.items()],
        }
        (folder / "sapma.yaml").write_text(json.dumps(config))
        log = stack.enter_context((folder / "sapma.log").open("w"))
        daemon = stack.enter_context(
            subprocess.Popen([SAPMA, "run", "sapma.yaml"], cwd=folder, stderr=log)
        )
        stack.callback(daemon.terminate)
        try:
            return asyncio.run(delays(servers, topics, folder / "sapma.db"))
        except (TimeoutError, sqlite3.Error) as error:
            sys.exit(f"{error} The daemon's log:\n{(folder / 'sapma.log').read_text()}")


def idle_delay(bench: Bench) -> None:
    print("From a bucket's end plus lateness to SQL, in real time:")
    for case, seconds in zip(CASES, bench.each_run(lambda: measure(bench.servers)), strict=True):
        report(f"  {case.name}", seconds, " s")
