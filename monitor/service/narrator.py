"""What the daemon's log says about one monitor."""

import logging
from collections import Counter

from monitor.service.clock import Clock
from sinks.records import Changes, Reject, describe_totals
from sinks.times import MINUTE, SECOND

log = logging.getLogger(__name__)

_ALARMS_PER_COMMIT = 20
_REPORT_EVERY = 5 * MINUTE
_BEHIND = 10_000  # events


class Narrator:
    def __init__(self, monitor: str, clock: Clock) -> None:
        self._monitor, self._clock = monitor, clock
        self._totals: Counter[str] = Counter()
        self._open_alarms: set[str] = set()
        self._reported_at = self._next_reject_at = clock.monotonic()

    def started(self, partitions: int, lag: int) -> None:
        log.info(
            "%s: reading %d partition(s), %s events behind.", self._monitor, partitions, f"{lag:,}"
        )

    def committed(self, changes: Changes, lag: int) -> None:
        self._totals.update(changes.totals)
        if changes.rejects:
            self._rejected(changes.rejects[0])
        news = [a for a in changes.alarms.values() if a.resolution or a.id not in self._open_alarms]
        for alarm in news[:_ALARMS_PER_COMMIT]:
            state = alarm.resolution or "raised"
            log.info("%s: %s %s %s: %s", self._monitor, alarm.kind, alarm.id, state, alarm.summary)
        if len(news) > _ALARMS_PER_COMMIT:
            log.info("%s: and %d more alarms.", self._monitor, len(news) - _ALARMS_PER_COMMIT)
        self._open_alarms |= {alarm.id for alarm in news}
        self._open_alarms -= {alarm.id for alarm in news if alarm.resolution}
        now = self._clock.monotonic()
        if now - self._reported_at >= (5 * SECOND if lag > _BEHIND else _REPORT_EVERY):
            self._reported_at = now
            log.info("%s: %s; %s behind.", self._monitor, describe_totals(self._totals), f"{lag:,}")

    def _rejected(self, reject: Reject) -> None:
        """One example now and then, so that a monitor that counts nothing does not look well."""
        if (now := self._clock.monotonic()) >= self._next_reject_at:
            self._next_reject_at = now + _REPORT_EVERY
            log.warning("%s: not counted: %s: %s", self._monitor, reject.position, reject.reason)

    def close(self) -> None:
        log.info("%s: stopped after %s.", self._monitor, describe_totals(self._totals))
