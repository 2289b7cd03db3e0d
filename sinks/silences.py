"""A silence: a span of time in which some alarms notify nobody. They are still stored."""

from msgspec import Struct

from sinks.records import Alarm


class Silence(Struct, frozen=True, kw_only=True):
    """What is left out matches everything."""

    id: int | None = None  # given by the database
    monitor: str | None = None
    series: str | None = None
    key: dict[str, str] = {}  # fields that the series' key must have
    kind: str | None = None
    starts_at: int
    ends_at: int
    pause_learning: bool = False
    reason: str = ""

    def matches(self, alarm: Alarm) -> bool:
        return (
            self.monitor in (None, alarm.monitor)
            and self.series in (None, alarm.series)
            and self.kind in (None, alarm.kind)
            and self.key.items() <= alarm.key.items()
        )
