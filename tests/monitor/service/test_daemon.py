"""`sapma run` on a real broker."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from monitor.config.kafka import Kafka
from monitor.config.loading import load_config
from monitor.service.daemon import run_workers
from monitor.service.produce import open_topic
from monitor.service.replay import Job, replay
from sinks.records import tie_break
from sinks.sql.database import Database
from tests.monitor.service.streams import (
    WATCH,
    at,
    closed_buckets,
    messages,
    rows,
    stored_alarms,
    totals,
)
from tests.services.host import free_ports
from tests.services.postgres import Postgres

SAPMA = Path(sys.executable).with_name("sapma")


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


class Site:
    """A topic, a config that watches it, and a database."""

    def __init__(self, folder, broker, topic):
        self.folder, self.broker, self.topic = folder, broker, topic
        self.url, self.config = f"sqlite:///{folder / 'sapma.db'}", folder / "sapma.yaml"
        self.configure()

    def configure(self, *edits, **kafka):
        """One monitor for each edit of the usual one."""
        monitors = [WATCH | {"topic": self.topic} | edit for edit in edits or [{}]]
        kafka = {"bootstrap_servers": self.broker, "group": self.topic} | kafka
        self.config.write_text(json.dumps({"kafka": kafka, "monitors": monitors}))

    def send(self, lines, over=1, partitions=None, transaction=None, **settings):
        """Deals the lines over the first partitions. `transaction` is "commit" or "abort"."""
        if transaction:
            settings["transactional_id"] = self.topic

        async def send():
            async with open_topic(
                Kafka(bootstrap_servers=self.broker), self.topic, partitions or over
            ):
                pass
            async with AIOKafkaProducer(bootstrap_servers=self.broker, **settings) as producer:
                if transaction:
                    await producer.begin_transaction()
                sent = [
                    await producer.send(self.topic, line, partition=number % over)
                    for number, line in enumerate(lines)
                ]
                await asyncio.gather(*sent)
                if transaction:
                    await getattr(producer, f"{transaction}_transaction")()

        asyncio.run(send())

    def administer(self, work):
        async def call():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.broker)
            await admin.start()
            try:
                return await work(admin)
            finally:
                await admin.close()

        return asyncio.run(call())

    def run_to_end(self):
        """In this process, since a new one spends seconds on imports."""
        with Database.open(self.url) as database:
            work = run_workers(load_config(self.config), database, exit_at_end=True)
            asyncio.run(asyncio.wait_for(work, 120))

    def command_to_end(self, exits=0):
        """Returns the log."""
        command = [SAPMA, "run", self.config, "--db", self.url, "--exit-at-end"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout) == (exits, ""), done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr

    @contextmanager
    def running(self, name="daemon"):
        """Gives a function that reads the log. Leaving sends SIGTERM, and expects exit 0."""
        log = self.folder / f"{name}.log"
        with Database.open(self.url), log.open("w") as stderr:
            daemon = subprocess.Popen([SAPMA, "run", self.config, "--db", self.url], stderr=stderr)
        try:
            yield log.read_text
            daemon.terminate()
            assert daemon.wait(60) == 0, log.read_text()
        finally:
            daemon.kill()
            daemon.wait()

    def wait_until_accepted(self, count):
        wait_for(lambda: totals(self.url).get("accepted", 0) >= count)


@pytest.fixture
def site(tmp_path, broker, topic):
    return Site(tmp_path, broker, topic)


def test_live_equals_replay_across_a_restart(site, database_url):
    site.url, slow = database_url, [400, 401, 610, 611]
    before, after = messages(range(600), slow=slow), messages(range(600, 700), slow=slow)
    site.send(before, over=3, partitions=4)  # The last stays empty.
    site.run_to_end()
    site.send(after, over=3)
    site.run_to_end()

    file, replayed = site.folder / "all.jsonl", f"sqlite:///{site.folder / 'replayed.db'}"
    file.write_bytes(b"\n".join(before + after))
    (monitor,) = load_config(site.config).monitors
    (result,) = replay([Job(monitor, [file])], replayed, at(700), lambda share: None)

    def story(alarms):
        settled = [alarm for alarm in sorted(alarms, key=tie_break) if alarm.raised_at < at(650)]
        return [(a.id, a.raised_at, a.ended_at, a.score, a.evidence_count) for a in settled]

    def values(url):
        return [value for (value,) in rows(url, "select value from buckets order by bucket_start")]

    assert totals(site.url) == {"accepted": 2800}
    assert story(stored_alarms(site.url)) == story(result.alarms)
    # Ten buckets after the restart: too soon for any new warm-up.
    assert any(at(610) < alarm.raised_at <= at(612) for alarm in stored_alarms(site.url))
    assert values(site.url)[:690] == pytest.approx(values(replayed)[:690])


def test_sigterm_commits_what_was_read_and_tells_kafka(site, database_url):
    site.url = database_url
    site.send(messages(range(100)))
    with site.running() as log:
        site.wait_until_accepted(400)
    assert "stopped after 400 events" in log()
    offsets = site.administer(lambda admin: admin.list_consumer_group_offsets(f"{site.topic}.shop"))
    assert [place.offset for place in offsets.values()] == [400]


def test_only_committed_transactions_count_and_their_markers_delay_nothing(site):
    site.send(messages(range(50)), over=2, transaction="commit")
    site.send(messages(range(50, 60)), over=2, transaction="abort")
    site.run_to_end()
    assert totals(site.url) == {"accepted": 200}

    site.send(messages(range(50, 100)), over=2, transaction="commit")
    with site.running():
        wait_for(lambda: closed_buckets(site.url) >= 99)
    assert totals(site.url) == {"accepted": 400}


def test_an_empty_topic_is_at_its_end(site):
    site.send([], partitions=2)
    log = site.command_to_end()
    assert "stopped after 0 events" in log
    assert "WARNING" not in log


def test_starting_at_the_latest_skips_history_only_the_first_time(site):
    site.configure(start="latest")
    site.send(messages(range(10)), partitions=2)
    site.run_to_end()
    site.send(messages(range(10, 15)), over=2)
    site.run_to_end()
    assert totals(site.url) == {"accepted": 20}


def test_every_compression_is_read(site):
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        site.send(messages([number], a_minute=100), compression_type=codec, linger_ms=50)
    site.run_to_end()
    assert totals(site.url) == {"accepted": 400}


def test_two_monitors_each_read_the_whole_topic(site):
    site.configure({}, {"name": "slow", "where": {"ms": {"gt": 1000}}})
    site.send([*messages(range(10), slow=[3]), b"not json"])
    site.run_to_end()
    assert totals(site.url) == {"accepted": 40, "invalid": 1}
    assert totals(site.url, "slow") == {"accepted": 4, "filtered": 36, "invalid": 1}


def test_offsets_lost_to_retention_are_reported_and_skipped(site, caplog):
    site.send(messages(range(10)))
    site.run_to_end()
    site.send(messages(range(10, 30)))
    lost = {TopicPartition(site.topic, 0): RecordsToDelete(before_offset=80)}
    site.administer(lambda admin: admin.delete_records(lost))
    site.run_to_end()
    assert "no longer has offsets 40 to 79" in caplog.text
    assert totals(site.url) == {"accepted": 80}


def test_a_worker_stands_by_until_the_owner_leaves(site, postgres_url):
    site.url = postgres_url
    site.send(messages(range(50)), over=2)
    with ExitStack() as owner:
        owner.enter_context(site.running("owner"))
        site.wait_until_accepted(200)
        with site.running("second") as log:
            wait_for(lambda: "standing by" in log())
            owner.close()
            site.send(messages(range(50, 100)), over=2)
            site.wait_until_accepted(400)
    assert totals(site.url) == {"accepted": 400}


def test_a_lost_broker_raises_no_alarm_and_loses_nothing(tmp_path, make_broker, topic):
    with make_broker() as broker:
        site = Site(tmp_path, broker.address, topic)
        # Silence would be an alarm at once, but for the first seconds that lateness allows.
        site.configure({"lateness": "6s", "max_silence": "1s", "bucket": "1h"})
        site.send([json.dumps({"timestamp": at(0), "ms": 1}).encode()])
        with site.running() as log:
            site.wait_until_accepted(1)
            broker.kill()
            wait_for(lambda: log().count("Trying again") >= 2)
            assert stored_alarms(site.url) == []
            broker.start()
            site.send(messages([1]))
            site.wait_until_accepted(5)
    assert totals(site.url) == {"accepted": 5}


@pytest.mark.usefixtures("postgres_server")  # It skips where PostgreSQL is not installed.
def test_a_lost_database_is_waited_for_and_nothing_is_doubled(site):
    with Postgres() as server:
        site.url = server.url
        site.send(messages(range(10)))
        with site.running() as log:
            site.wait_until_accepted(40)
            server.stop(mode="immediate")
            site.send(messages(range(10, 20)))
            wait_for(lambda: "Trying again" in log())
            server.start()
            site.wait_until_accepted(80)
        assert totals(site.url) == {"accepted": 80}


def test_a_missing_topic_is_bad_config_and_the_nearest_is_offered(site):
    site.send([])
    site.configure({"topic": f"{site.topic}s"})
    assert f'Did you mean "{site.topic}"?' in site.command_to_end(exits=2)


def test_sigterm_ends_the_wait_for_a_topic(site):
    with site.running() as log:
        wait_for(lambda: "waiting for the topic" in log())
    assert "has no topic" not in log()


def test_a_monitor_without_a_topic_is_bad_config(tmp_path):
    site = Site(tmp_path, f"127.0.0.1:{free_ports(1)[0]}", "unused")
    site.configure({}, {"name": "files", "topic": None})
    assert 'monitors[1]: give the "topic"' in site.command_to_end(exits=2)


def test_an_unreachable_broker_is_named_with_the_cause_and_no_secret(tmp_path):
    site = Site(tmp_path, f"127.0.0.1:{free_ports(1)[0]}", "unused")
    site.configure(sasl={"username": "sapma", "password": "open-sesame"})
    log = site.command_to_end(exits=1)
    assert f"Cannot connect to Kafka at {site.broker}" in log
    assert "connection refused" in log
    assert "open-sesame" not in log
