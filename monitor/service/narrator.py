"""What the daemon's log says about one monitor."""

import logging
from collections import Counter

from monitor.service.clock import Clock
from sinks.records import Changes, describe_totals
from sinks.times import MINUTE, SECOND

log = logging.getLogger(__name__)

_ALARMS_PER_COMMIT = 20
_BEHIND = 10_000  # events


class Narrator:
    def __init__(self, monitor: str, clock: Clock) -> None:
        self._monitor, self._clock = monitor, clock
        self._totals: Counter[str] = Counter()
        self._open_alarms: set[str] = set()
        self._reported_at = clock.monotonic()

    def started(self, partitions: int, lag: int) -> None:
        log.info(
            "%s: reading %d partition(s), %s events behind.", self._monitor, partitions, f"{lag:,}"
        )

    def lost_offsets(self, partition: int, wanted: int, first: int) -> None:
        log.warning(
            "%s: partition %d no longer has offset %d, through retention or a topic made anew. "
            "Reading on from offset %d.",
            *(self._monitor, partition, wanted, first),
        )

    def committed(self, changes: Changes, lag: int) -> None:
        self._totals.update(changes.totals)
        news = [a for a in changes.alarms.values() if a.resolution or a.id not in self._open_alarms]
        for alarm in news[:_ALARMS_PER_COMMIT]:
            state = alarm.resolution or "raised"
            log.info("%s: %s %s %s: %s", self._monitor, alarm.kind, alarm.id, state, alarm.summary)
        if len(news) > _ALARMS_PER_COMMIT:
            log.info("%s: and %d more alarms.", self._monitor, len(news) - _ALARMS_PER_COMMIT)
        self._open_alarms |= {alarm.id for alarm in news}
        self._open_alarms -= {alarm.id for alarm in news if alarm.resolution}
        now = self._clock.monotonic()
        if now - self._reported_at >= (5 * SECOND if lag > _BEHIND else 5 * MINUTE):
            self._reported_at = now
            log.info("%s: %s; %s behind.", self._monitor, describe_totals(self._totals), f"{lag:,}")

    def close(self) -> None:
        log.info("%s: stopped after %s.", self._monitor, describe_totals(self._totals))
