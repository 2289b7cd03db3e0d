"""The daemon, end to end, against an aiokafka loop that only reads the same topic.

Each runs as a whole process, start-up included, and is charged its user and system CPU time.
Run `make kafka`, then `.venv/bin/python benchmarks/daemon.py`.
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from topics import temporary_topic

from monitor.errors import InputError, Unavailable
from sinks.times import HOUR, MINUTE

KEYS, PARTITIONS = 100, 4
EVENTS_A_MINUTE = 6000
CHUNK = 100_000
SAPMA = Path(sys.executable).with_name("sapma")
BARE_CONSUMER = Path(__file__).with_name("bare_consumer.py")
METRICS = {
    "requests": {"agg": "count"},
    "latency": {"agg": "p95", "field": "latency_ms"},
    "errors": {"agg": "share", "when": {"status": {"gte": 500}}},
}


def workload(count: int) -> Iterator[bytes]:
    """Seeded JSON events of about 130 bytes, evenly spaced in the recent past."""
    random = np.random.default_rng(0)
    spacing = MINUTE // EVENTS_A_MINUTE
    start = int(time.time() * 1000) - HOUR - count * spacing
    for first in range(0, count, CHUNK):
        numbers = np.arange(first, min(first + CHUNK, count))
        moments = (start + numbers * spacing).astype("datetime64[ms]")
        columns = (
            np.datetime_as_string(moments, timezone="UTC"),
            random.integers(0, KEYS, len(numbers)),
            np.where(random.random(len(numbers)) < 0.01, 503, 200),
            random.lognormal(4, 0.3, len(numbers)),
            numbers,
        )
        for stamp, key, status, latency, number in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            yield (
                f'{{"timestamp":"{stamp}","service":"service-{key:02}","status":{status},'
                f'"latency_ms":{latency:.2f},"request_id":"{number:016x}"}}'
            ).encode()


def cpu_seconds(*command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def bare_rate(servers: str, topic: str, events: int) -> float:
    return events / cpu_seconds(sys.executable, BARE_CONSUMER, servers, topic, str(events))


def daemon_rate(servers: str, topic: str, events: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config, database = Path(folder, "sapma.yaml"), Path(folder, "sapma.db")
        kafka = {"bootstrap_servers": servers, "group": Path(folder).name}
        monitor = {"name": "benchmark", "topic": topic, "by": ["service"], "metrics": METRICS}
        config.write_text(json.dumps({"kafka": kafka, "monitors": [monitor]}))
        url = f"sqlite:///{database}"
        seconds = cpu_seconds(SAPMA, "run", config, "--db", url, "--exit-at-end")
        with closing(sqlite3.connect(database)) as connection:
            query = "select outcome, events from ingest_totals where events > 0"
            totals = dict(connection.execute(query).fetchall())
    if totals != {"accepted": events}:
        sys.exit(f"The daemon counted {totals}, but {events} events were sent.")
    return events / seconds


def report(label: str, values: list[float], style: str) -> None:
    low, middle, high = min(values), statistics.median(values), max(values)
    print(f"{label:<20}{middle:>10{style}}  ({low:{style}} to {high:{style}})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=6_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--bootstrap-servers", default=os.environ.get("KAFKA", "localhost:9092"))
    options = parser.parse_args()
    servers, events = options.bootstrap_servers, options.events

    print(f"Publishing {events:,} events...", file=sys.stderr)
    bare, daemon = [], []
    with temporary_topic(servers, PARTITIONS, workload(events)) as topic:
        print("Running the daemon once, so that its kernels are cached...", file=sys.stderr)
        daemon_rate(servers, topic, events)
        # In turns, so that a busy spell on the machine slows both.
        for repeat in range(options.repeats):
            print(f"Run {repeat + 1} of {options.repeats}...", file=sys.stderr)
            bare.append(bare_rate(servers, topic, events))
            daemon.append(daemon_rate(servers, topic, events))

    print(f"Events a CPU-second: median and range of {options.repeats} runs of {events:,} events")
    report("bare aiokafka loop", bare, ",.0f")
    report("sapma run", daemon, ",.0f")
    report("ratio", [ours / ceiling for ours, ceiling in zip(daemon, bare, strict=True)], ".2f")


if __name__ == "__main__":
    try:
        main()
    except (InputError, Unavailable) as error:
        sys.exit(str(error))
