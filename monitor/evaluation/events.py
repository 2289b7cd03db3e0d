"""Event-level metrics: an incident counts once, however many alarms it raised."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from monitor.evaluation.history import Episode
from monitor.evaluation.trial import Trial
from sinks.evaluations import Evaluation
from sinks.times import DAY, SECOND


@dataclass(frozen=True)
class Tally:
    """The counts behind the metrics. Unlike the metrics, they add up over series."""

    incidents: int
    delays: Sequence[int]  # one for each incident that was caught
    false_alarms: int
    watched: int  # milliseconds, summed over series


@dataclass(frozen=True)
class Outcome:
    """When each thing happened: an incident's start, or a false alarm's raising."""

    caught: list[int]
    missed: list[int]
    false_alarms: list[int]
    delays: list[int]

    def tally(self, watched: int) -> Tally:
        incidents = len(self.caught) + len(self.missed)
        return Tally(incidents, self.delays, len(self.false_alarms), watched)


def match(trial: Trial, episodes: Sequence[Episode]) -> Outcome:
    """An alarm catches an incident if its triggering bucket or window holds a moment of it."""
    scored = [episode for episode in episodes if episode.raised_at > trial.scored_from]
    times = [episode.raised_at for episode in scored]
    reach = max((episode.reach for episode in scored), default=0)
    caught, missed, delays, explained = [], [], [], set[int]()
    for start, end, after, until in trial.targets:
        if end < trial.scored_from:
            continue
        near = range(bisect_right(times, after), bisect_right(times, until + reach))
        if hits := [at for at in near if times[at] <= until + scored[at].reach]:
            caught.append(start)
            delays.append(max(times[hits[0]] - start, 0))
            explained.update(hits)
        else:
            missed.append(start)
    false_alarms = [time for index, time in enumerate(times) if index not in explained]
    return Outcome(caught, missed, false_alarms, delays)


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
        precision=ratio(caught, caught + false_alarms),
        recall=ratio(caught, incidents),
        f1=ratio(2 * caught, caught + false_alarms + incidents),
        median_delay_seconds=median(delays) / SECOND if delays else None,
        false_alarms_per_series_day=ratio(false_alarms * DAY, sum(t.watched for t in tallies)),
    )


def ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
