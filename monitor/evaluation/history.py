"""What a monitor saw and said, which is all that an evaluation needs of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from monitor.engine.grid import Grid
from monitor.evaluation.tape import Tape
from sinks.meanings import WATCHES
from sinks.records import Alarm
from sinks.times import parse_duration

FOREVER = 2**62


class Episode(NamedTuple):
    """The times of an alarm, whether Sapma or a baseline raised it."""

    started_at: int
    raised_at: int
    ended_at: int
    reach: int = 0  # how much longer than a bucket the window was that triggered it

    @classmethod
    def of(cls, alarm: Alarm, reach: int = 0) -> "Episode":
        end = FOREVER if alarm.ended_at is None else alarm.ended_at
        return cls(alarm.started_at, alarm.raised_at, max(end, alarm.raised_at), reach)


@dataclass
class History:
    monitor: str
    grid: Grid
    timezone: str
    directions: Mapping[str, str]  # by metric
    tape: Tape
    windows: Mapping[str, int] = field(default_factory=dict)  # their widths, by kind of alarm
    alarms: Sequence[Alarm] = ()
    # By series: its first bucket's start and its last one's end.
    spans: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def empty(cls, monitor: str, settings: Mapping[str, Any]) -> "History":
        zone, metrics = settings.get("timezone", "UTC"), settings["metrics"].items()
        return cls(
            monitor,
            Grid(parse_duration(settings["bucket"]), zone),
            zone,
            {name: metric.get("direction", "both") for name, metric in metrics},
            Tape(
                {name: metric["agg"] for name, metric in metrics}, settings.get("min_coverage", 0)
            ),
            {
                kind: parse_duration(settings[watch]["window"])
                for kind, watch in WATCHES.items()
                if watch in settings
            },
        )

    def episodes(self, series: str) -> list[Episode]:
        """The alarms that can catch an incident, in the order they were raised."""
        return self._episodes.get(series, [])

    @cached_property
    def _episodes(self) -> dict[str, list[Episode]]:
        found = defaultdict(list)
        for alarm in sorted(self.alarms, key=lambda alarm: alarm.raised_at):
            if alarm.kind != "NO_DATA":
                reach = max(self.windows.get(alarm.kind, 0) - self.grid.width, 0)
                found[alarm.series].append(Episode.of(alarm, reach))
        return found
