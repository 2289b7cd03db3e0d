"""Reads a span of a topic's past, in no consumer group, so that no daemon notices."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from operator import attrgetter

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from monitor.config.kafka import Kafka
from monitor.config.models import Monitor
from monitor.engine.engine import Engine
from monitor.engine.watermarks import Watermarks
from monitor.errors import InputError, Unavailable
from monitor.service.diagnosis import diagnose
from monitor.service.job import TopicSpan
from monitor.service.kafka_client import client_settings
from monitor.service.partitions import Partitions
from monitor.service.reader import require_topics
from monitor.sources.batch import Batch
from monitor.sources.messages import MessageDecoder, missing_fields, unmatched_filter

_ANSWER_SECONDS = 30
_SAMPLE = 1000


class History:
    """A topic up to the end that it had when this was opened. Every call blocks."""

    def __init__(self, kafka: Kafka, monitor: Monitor) -> None:
        self._kafka, self._monitor, self.names = kafka, monitor, Partitions(monitor)
        self._loop = asyncio.Runner()
        self._consumer = self._loop.run(self._make_consumer())
        self.positions: dict[int, int] = {}
        self.ends: dict[int, int] = {}

    async def _make_consumer(self) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **client_settings(self._kafka),
            client_id="sapma",
            auto_offset_reset="none",
            isolation_level="read_committed",
        )

    def begin_at(self, since: int) -> None:
        """From the first record that Kafka stamped at that time or later."""
        self._loop.run(self._explained(self._begin(since, None)))

    def begin_with_last(self, records: int) -> None:
        self._loop.run(self._explained(self._begin(0, records)))

    def fetch(self, partitions: set[int]) -> dict[int, list[ConsumerRecord]]:
        fetched: dict[int, list[ConsumerRecord]] = {}
        self._loop.run(self._explained(self._fetch(partitions, fetched)))
        return fetched

    @property
    def unread(self) -> set[int]:
        return {at for at, end in self.ends.items() if self.positions[at] < end}

    def close(self) -> None:
        async def stop() -> None:
            await asyncio.gather(self._consumer.stop(), return_exceptions=True)

        with self._loop:
            self._loop.run(stop())

    async def _explained(self, work: Awaitable[None]) -> None:
        try:
            await asyncio.wait_for(work, _ANSWER_SECONDS)
        except TopicAuthorizationFailedError as error:
            raise InputError(f"{self._monitor.name}: Kafka refused access: {error}") from None
        except (KafkaError, TimeoutError) as error:
            if not self.ends:
                raise await diagnose(self._kafka) from None
            cause = str(error) or "no answer"
            raise Unavailable(f"Kafka failed part of the way: {cause}. Run it again.") from None

    async def _begin(self, since: int, last: int | None) -> None:
        consumer = self._consumer
        await consumer.start()
        require_topics(self._monitor.name, self.names.topics, await consumer.topics())
        consumer.assign([TopicPartition(topic, 0) for topic in self.names.topics])
        await consumer.end_offsets(list(consumer.assignment()))  # It loads their partitions.
        places = [
            TopicPartition(topic, at)
            for topic in self.names.topics
            for at in consumer.partitions_for_topic(topic)
        ]
        firsts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
        found = await consumer.offsets_for_times(dict.fromkeys(places, max(since, 0)))
        consumer.assign(places)
        for place in places:
            start = found[place].offset if found[place] else ends[place]
            if last:
                start = max(firsts[place], ends[place] - max(last // len(places), 1))
            consumer.seek(place, start)
            number = self.names.number(*place)
            self.positions[number], self.ends[number] = start, ends[place]

    async def _fetch(self, partitions: set[int], into: dict[int, list[ConsumerRecord]]) -> None:
        places = {at: TopicPartition(*self.names.place(at)) for at in sorted(partitions)}
        fetched = await self._consumer.getmany(*places.values(), timeout_ms=500)
        for at, place in places.items():
            self.positions[at] = min(await self._consumer.position(place), self.ends[at])
            records = fetched.get(place, [])
            if records and records[-1].offset >= self.ends[at]:
                records = [record for record in records if record.offset < self.ends[at]]
            if records:
                into[at] = records
        if not fetched:
            await self._consumer.end_offsets(list(places.values()))  # A lost broker must show.


def read_span(
    span: TopicSpan,
    monitor: Monitor,
    engine: Engine,
    latest: int,
    on_progress: Callable[[float], None],
) -> Iterator[tuple[int, Batch]]:
    """Each partition's batches in their order, paced by the engine that they are given to."""
    decoder, sample, any_selected = MessageDecoder(monitor), list[bytes | None](), False
    with closing(History(span.kafka, monitor)) as history:
        # An event's own time may be ahead of the one that Kafka stamped it with.
        history.begin_at(span.since - monitor.max_future)
        unread, clocks = history.unread, Watermarks(monitor.lateness, monitor.bucket)
        engine.watermarks.expect(unread)
        clocks.expect(unread)
        first, end = sum(history.positions.values()), sum(history.ends.values())
        while unread:
            for at, records in history.fetch(unread - engine.running_ahead(unread)).items():
                payloads = list(map(attrgetter("value"), records))
                if len(sample) < _SAMPLE:
                    sample += payloads[: _SAMPLE - len(sample)]
                batch = decoder.decode(payloads, history.names.positions(at, records), latest)
                clocks.advance(at, batch.events.times)
                batch = batch.between(span.since, span.until)
                any_selected |= bool(batch.events.selected.any())
                yield at, batch
            within = {at for at in unread if clocks.progress(at) - monitor.lateness < span.until}
            for at in unread - (history.unread & within):
                engine.watermarks.set_idle(at)
            unread = history.unread & within
            on_progress((sum(history.positions.values()) - first) / (end - first))
    lacks = missing_fields(monitor, sample)
    if not any_selected:
        nothing = f'monitor "{monitor.name}": "{monitor.topic}" has no valid event in that span.'
        raise InputError("\n".join(lacks or unmatched_filter(monitor, sample) or [nothing]))
    for sentence in lacks:  # The field may be merely rare.
        logging.getLogger(__name__).warning("%s", sentence)
