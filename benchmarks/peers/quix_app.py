"""Quix Streams: tumbling windows on a topic that is keyed by series, and a river scorer.

Usage: quix_app.py BOOTSTRAP_SERVERS TOPIC EVENTS
"""

import sys
import tempfile
import uuid
from datetime import datetime, timedelta

from quixstreams import Application
from quixstreams.dataframe.windows import Collect, Sum
from scoring import score


def event_time(value, headers, timestamp, timestamp_type) -> int:
    return int(datetime.fromisoformat(value["timestamp"]).timestamp() * 1000)


def watch(servers: str, topic: str, events: int, folder: str) -> None:
    app = Application(
        broker_address=servers,
        consumer_group=f"quix-{uuid.uuid4().hex[:8]}",
        auto_offset_reset="earliest",
        state_dir=folder,
        loglevel="WARNING",
    )
    seen = 0

    def count(event: dict) -> None:
        nonlocal seen
        seen += 1
        event["failed"] = int(event["status"] >= 500)
        if seen == events:
            app.stop()

    frame = app.dataframe(app.topic(topic, key_deserializer="str", timestamp_extractor=event_time))
    windows = frame.update(count).tumbling_window(timedelta(minutes=1), timedelta(seconds=30))
    closed = windows.agg(latencies=Collect("latency_ms"), errors=Sum("failed")).final()
    closed.update(lambda it, key, *_: score(key, it["latencies"], it["errors"]), metadata=True)
    app.run()
    if seen < events:
        sys.exit(f"Quix Streams read {seen} of {events} events.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        watch(sys.argv[1], sys.argv[2], int(sys.argv[3]), state)
