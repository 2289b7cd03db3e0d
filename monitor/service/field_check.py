"""Warns of a config that does not fit the first messages that the daemon reads."""

import logging

from monitor.config.models import Monitor
from monitor.sources.messages import missing_fields, unmatched_filter
from sinks.times import MINUTE

log = logging.getLogger(__name__)

_SAMPLE = 1000
_SAMPLE_BYTES = 16 * 2**20
_EARLY_SAMPLE = 10  # A sparse topic gets a first look after a minute.


class FieldCheck:
    def __init__(self, monitor: Monitor, now: int) -> None:
        self._monitor = monitor
        self._sample: list[bytes | None] | None = []
        self._early_at: int | None = now + MINUTE

    def see(self, payloads: list[bytes | None], now: int) -> None:
        if (sample := self._sample) is None:
            return
        sample += payloads[: _SAMPLE - len(sample)]
        if len(sample) >= _SAMPLE or sum(map(len, filter(None, sample))) >= _SAMPLE_BYTES:
            self._sample = None
        elif self._early_at is None or now < self._early_at or len(sample) < _EARLY_SAMPLE:
            return
        self._early_at = None
        lacks = missing_fields(self._monitor, sample)
        for sentence in lacks or unmatched_filter(self._monitor, sample):
            log.warning("%s", sentence)
