"""Which alarms a change of config adds, removes or moves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from monitor.evaluation.history import Episode
from sinks.comparisons import AlarmPair
from sinks.records import Alarm


def pair_alarms(a: Sequence[Alarm], b: Sequence[Alarm]) -> list[AlarmPair]:
    """Every alarm, with its counterpart if it has one, in the order they were raised."""
    groups: dict[tuple[str, str, str], tuple[list[Alarm], list[Alarm]]]
    groups = defaultdict(lambda: ([], []))
    for side, alarms in enumerate((a, b)):
        for alarm in sorted(alarms, key=Episode.of, reverse=True):
            groups[alarm.monitor, alarm.series, alarm.kind][side].append(alarm)
    pairs = (pair for group in groups.values() for pair in _overlapping(*group))
    return sorted(pairs, key=lambda pair: (pair.alarm.raised_at, pair.alarm.id))


def _overlapping(a: list[Alarm], b: list[Alarm]) -> Iterator[AlarmPair]:
    """One to one, so an alarm split in two shows as one added. The lists are newest first."""
    while a and b:
        old, new = Episode.of(a[-1]), Episode.of(b[-1])
        if old.ended_at <= new.started_at:
            yield AlarmPair(a.pop(), None)
        elif new.ended_at <= old.started_at:
            yield AlarmPair(None, b.pop())
        else:
            yield AlarmPair(a.pop(), b.pop())
    yield from (AlarmPair(alarm, None) for alarm in a)
    yield from (AlarmPair(None, alarm) for alarm in b)
