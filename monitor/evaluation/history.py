"""What a monitor saw and said, which is all that an evaluation needs of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sinks.records import Alarm
from sinks.sql.database import Database
from sinks.sql.queries import list_alarms, monitor_settings, series_spans
from sinks.times import parse_duration


@dataclass(frozen=True)
class History:
    monitor: str
    bucket: int
    timezone: str
    alarms: Sequence[Alarm]
    spans: Mapping[str, tuple[int, int]]  # series: its first bucket's start, its last one's end


def stored_histories(database: Database) -> list[History]:
    starts = series_spans(database)
    histories = []
    for monitor, settings in sorted(monitor_settings(database).items()):
        width = parse_duration(settings["bucket"])
        spans = {s: (first, last + width) for s, (first, last) in starts.get(monitor, {}).items()}
        alarms = list_alarms(database, monitor=monitor)
        # Alarms outlive their buckets, and show that the series was still watched then.
        for alarm in alarms:
            if span := spans.get(alarm.series):
                spans[alarm.series] = span[0], max(span[1], alarm.raised_at)
        histories.append(History(monitor, width, settings.get("timezone", "UTC"), alarms, spans))
    return histories
