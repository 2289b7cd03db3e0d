"""The loop that keeps one monitor running: poll, fold, look for idleness, commit."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaError,
    TopicAuthorizationFailedError,
)

from monitor.config.kafka import Kafka
from monitor.config.models import Monitor
from monitor.errors import InputError
from monitor.service.clock import Clock
from monitor.service.narrator import Narrator
from monitor.service.reader import MissingTopic, Offsets, Reader
from monitor.service.tenure import Record, Tenure
from sinks.errors import Fenced, StoreUnavailable
from sinks.sql.database import Database
from sinks.times import SECOND

log = logging.getLogger(__name__)
Result = TypeVar("Result")

COMMIT_EVERY = SECOND
REVIEW_EVERY = SECOND // 2
_TOPIC_PATIENCE_SECONDS = 15
_LONGEST_RETRY_SECONDS = 8


class Worker:
    """The engine and SQL run in a thread, so that they never hold up the consumer's heartbeat."""

    def __init__(
        self,
        monitor: Monitor,
        kafka: Kafka,
        database: Database,
        clock: Clock,
        stop: asyncio.Event,
        exit_at_end: bool,
    ) -> None:
        self._monitor, self._kafka, self._database = monitor, kafka, database
        self._clock, self._stop, self._exit_at_end = clock, stop, exit_at_end
        self._narrator = Narrator(monitor.name, clock)
        self._tenure: Tenure | None = None
        self._ends: Offsets = {}  # where `exit_at_end` stops
        self._commit_at = self._review_at = 0

    async def run(self) -> None:
        while not self._stop.is_set():
            reader = Reader(self._kafka, self._monitor.name, self._monitor.topic or "")
            try:
                await self._join(reader)
                await self._follow(reader)
                self._narrator.close()
                return
            except Fenced as error:
                log.warning("%s Joining the group again.", error)
                self._tenure = None
            finally:
                await reader.leave()

    async def _join(self, reader: Reader) -> None:
        """Waits a little for the topic, as whatever creates it may be starting too."""
        for waited in range(0 if self._exit_at_end else _TOPIC_PATIENCE_SECONDS):
            with suppress(MissingTopic):
                return await reader.join()
            if not waited:
                log.info('%s: waiting for the topic "%s".', self._monitor.name, self._monitor.topic)
            await self._pause(1)
            if self._stop.is_set():
                return None
        return await reader.join()

    async def _follow(self, reader: Reader) -> None:
        finished = False
        while not finished and not self._stop.is_set():
            try:
                finished = await self._step(reader)
            except (GroupAuthorizationFailedError, TopicAuthorizationFailedError) as error:
                raise InputError(f"{self._monitor.name}: Kafka refused access: {error}") from None
            except (KafkaError, TimeoutError) as error:
                # A failed poll may have moved past records that it never returned.
                log.warning("%s: Kafka: %s. Trying again.", self._monitor.name, _cause(error))
                reader.needs_seek = True
                await self._pause(1)
            if self._clock.monotonic() >= self._commit_at:
                await self._commit(reader)
        await self._commit(reader)

    async def _step(self, reader: Reader) -> bool:
        """True once `exit_at_end` has nothing more to read."""
        if reader.needs_seek:
            await self._take_assignment(reader)
        tenure = self._tenure
        if tenure is None or reader.needs_seek or not reader.partitions:
            if await reader.poll(()):  # It keeps the membership alive. Any records come again.
                reader.needs_seek = True
            return False
        unread = {at for at in reader.partitions if not self._has_ended(tenure, at)}
        if not unread:
            at_end = await reader.read_to_end(tenure.offsets)
            await asyncio.to_thread(tenure.stop_waiting_for, at_end)
            return True
        if fetched := await reader.poll(tenure.worth_reading(unread)):
            await asyncio.to_thread(tenure.read, self._before_ends(fetched))
        if self._clock.monotonic() >= self._review_at and not reader.needs_seek:
            await self._review(reader, tenure)
        return False

    async def _take_assignment(self, reader: Reader) -> None:
        if not reader.partitions:
            if reader.is_standing_by:
                log.info("%s: standing by for the worker that runs it.", self._monitor.name)
                self._tenure, reader.needs_seek = None, False
            return
        tenure = await self._own_tenure()
        firsts, lasts = await reader.bounds()
        if reader.partitions != firsts.keys():
            return  # The group changed meanwhile.
        at_latest = self._kafka.start == "latest" and not tenure.offsets
        offsets = {}
        for at, first in firsts.items():
            offsets[at] = tenure.offsets.get(at, lasts[at] if at_latest else first)
            if not first <= offsets[at] <= lasts[at]:
                self._narrator.lost_offsets(at, offsets[at], first)
                offsets[at] = first
        if self._exit_at_end:
            self._ends = self._ends or lasts
        tenure.start(offsets)
        reader.seek(offsets)
        self._narrator.started(len(offsets), sum(lasts[at] - offsets[at] for at in offsets))

    async def _own_tenure(self) -> Tenure:
        if tenure := self._tenure:
            with suppress(Fenced):  # Unless another worker had a turn, this state is current.
                self._narrator.committed(await self._stored(lambda: tenure.commit(True)), 0)
                return tenure
        self._tenure = None
        self._tenure = await self._stored(
            lambda: Tenure(self._monitor, self._database, self._clock)
        )
        return self._tenure

    async def _review(self, reader: Reader, tenure: Tenure) -> None:
        positions = await reader.positions()
        at_end = await reader.read_to_end(positions)
        if reader.partitions and not reader.needs_seek:
            tenure.move_to({at: min(n, self._ends.get(at, n)) for at, n in positions.items()})
            await asyncio.to_thread(tenure.review, at_end, may_tick=not self._exit_at_end)
        self._review_at = self._clock.monotonic() + REVIEW_EVERY

    async def _commit(self, reader: Reader) -> None:
        if tenure := self._tenure:
            stored = await self._stored(tenure.commit)
            self._narrator.committed(stored, reader.total_lag(tenure.offsets))
            if stored.offsets and reader.partitions:
                await reader.publish(tenure.offsets)
            await self._stored(tenure.prune)
        self._commit_at = self._clock.monotonic() + COMMIT_EVERY

    async def _stored(self, work: Callable[[], Result]) -> Result:
        """Nothing is read while the database is away."""
        seconds = 0.5
        while True:
            try:
                return await asyncio.to_thread(work)
            except StoreUnavailable as error:
                if self._stop.is_set():
                    raise
                log.warning("%s: %s Trying again in %gs.", self._monitor.name, error, seconds)
                await self._pause(seconds)
                seconds = min(2 * seconds, _LONGEST_RETRY_SECONDS)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)

    def _has_ended(self, tenure: Tenure, partition: int) -> bool:
        return self._exit_at_end and tenure.offsets[partition] >= self._ends.get(partition, 0)

    def _before_ends(self, fetched: dict[int, list[Record]]) -> dict[int, list[Record]]:
        for at, end in self._ends.items():
            if at in fetched and fetched[at][-1].offset >= end:
                fetched[at] = [record for record in fetched[at] if record.offset < end]
        return {at: records for at, records in fetched.items() if records}


def _cause(error: Exception) -> str:
    return "no answer" if isinstance(error, TimeoutError) else str(error)
