"""How alarms compare with known incidents: the records."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

SAPMA = "sapma"
Scope = Literal["total", "monitor", "series"]
# A series, and the first and last moment of what happened to it.
Incident = tuple[str, int, int]


class KnownIncident(Struct, frozen=True, kw_only=True):
    id: int
    monitor: str
    series: str
    started_at: int
    ended_at: int
    source: str  # "file", "recorded" or "mark"
    alarm_id: str | None  # that was marked real


class Feedback(NamedTuple):
    """What people have said of one monitor."""

    incidents: Sequence[Incident] = ()
    false_alarms: Sequence[Incident] = ()  # each from its start to its raising


class Evaluation(Struct, frozen=True, kw_only=True):
    """A figure is None where there is nothing to divide by."""

    monitor: str | None  # None for the total of several
    incidents: int
    caught: int
    false_alarms: int
    precision: float | None
    recall: float | None
    f1: float | None
    median_delay_seconds: float | None
    false_alarms_per_series_day: float | None


class Score(Evaluation, frozen=True, kw_only=True):
    """An evaluation of Sapma or a baseline, with 95% intervals and point-level figures."""

    detector: str
    scope: Scope
    series: str | None
    precision_low: float | None
    precision_high: float | None
    recall_low: float | None
    recall_high: float | None
    f1_low: float | None
    f1_high: float | None
    buckets: int
    incident_buckets: int
    alarm_buckets: int
    caught_buckets: int
    point_precision: float | None
    point_recall: float | None
