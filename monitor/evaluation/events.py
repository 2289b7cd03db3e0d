"""Event-level metrics: an incident counts once, however many alarms it raised."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from monitor.evaluation.history import History
from sinks.evaluations import Evaluation, Incident
from sinks.times import DAY, SECOND


@dataclass(frozen=True)
class Tally:
    """The counts behind the metrics. Unlike the metrics, they add up over monitors."""

    incidents: int
    delays: Sequence[int]  # one for each incident that was caught
    false_alarms: int
    watched: int  # milliseconds, summed over series


def match(history: History, incidents: Sequence[Incident], slack: int = 0) -> Tally:
    """An alarm catches an incident if the bucket that triggered it holds a moment of it.

    That bucket is [raised_at − width, raised_at), and the incident is [start − slack, end + slack].
    """
    raised: dict[str, list[int]] = defaultdict(list)
    for alarm in sorted(history.alarms, key=lambda alarm: alarm.raised_at):
        if alarm.kind != "NO_DATA":
            raised[alarm.series].append(alarm.raised_at)
    delays = []
    explained: set[tuple[str, int]] = set()
    for series, start, end in incidents:
        times = raised[series]
        first = bisect_right(times, start - slack)
        stop = bisect_right(times, end + slack + history.bucket)
        if first < stop:
            delays.append(max(times[first] - start, 0))
            explained.update((series, index) for index in range(first, stop))
    return Tally(
        incidents=len(incidents),
        delays=delays,
        false_alarms=sum(map(len, raised.values())) - len(explained),
        watched=sum(end - start for start, end in history.spans.values()),
    )


def measure(monitor: str | None, *tallies: Tally) -> Evaluation:
    """
    >>> scored = measure("shop", Tally(incidents=4, delays=[60_000], false_alarms=1, watched=DAY))
    >>> scored.precision, scored.recall, round(scored.f1, 3), scored.median_delay_seconds
    (0.5, 0.25, 0.333, 60.0)
    """
    delays = [delay for tally in tallies for delay in tally.delays]
    caught = len(delays)
    incidents = sum(tally.incidents for tally in tallies)
    false_alarms = sum(tally.false_alarms for tally in tallies)
    return Evaluation(
        monitor=monitor,
        incidents=incidents,
        caught=caught,
        false_alarms=false_alarms,
        precision=_ratio(caught, caught + false_alarms),
        recall=_ratio(caught, incidents),
        f1=_ratio(2 * caught, caught + false_alarms + incidents),
        median_delay_seconds=median(delays) / SECOND if delays else None,
        false_alarms_per_series_day=_ratio(false_alarms * DAY, sum(t.watched for t in tallies)),
    )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
