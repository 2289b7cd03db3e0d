"""aiokafka cannot read past a record whose header key is not UTF-8. Sapma uses no header."""

import logging
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class ReadAgain(KafkaError):  # type: ignore[misc]
    """Seek back: some records were dropped. They will be readable this time."""


async def fetch(
    consumer: AIOKafkaConsumer, places: list[TopicPartition], timeout_ms: int
) -> dict[TopicPartition, list[ConsumerRecord]]:
    try:
        return dict(await consumer.getmany(*places, timeout_ms=timeout_ms))
    except UnicodeDecodeError:
        logging.getLogger(__name__).warning("A record's header key is not UTF-8. It is ignored.")
        fetcher.MemoryRecords = _CheckedRecords  # Only now, since it reads each batch twice.
        raise ReadAgain from None


class _CheckedRecords(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        raw, batch = self._next_slice, super().next_batch()
        try:
            if isinstance(batch, DefaultRecordBatch):
                list(DefaultRecordBatch(raw))
        except UnicodeDecodeError:
            return _LenientBatch(raw)
        return batch


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __iter__(self) -> Any:
        super().__iter__()  # It decompresses.
        self._buffer: bytearray = _LenientBytes(self._buffer)
        return self


class _LenientBytes(bytearray):
    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _LenientBytes(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
