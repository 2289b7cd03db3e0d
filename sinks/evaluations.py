"""How a monitor's alarms compare with known incidents: the record, and how it is printed."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from sinks.formats import Format
from sinks.terminal import number, print_records, show, table
from sinks.times import SECOND, format_duration

# A series, and the first and last moment of what happened to it.
Incident = tuple[str, int, int]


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


def print_evaluations(evaluations: Sequence[Evaluation], format: Format) -> None:
    if format != Format.TABLE:
        print_records(Evaluation.__struct_fields__, map(asdict, evaluations), format)
        return
    counts = "incidents", "caught", "false\nalarms"
    rates = "precision", "recall", "F1", "median\ndelay", "false per\nseries-day"
    show(table(["monitor"], counts + rates, map(_cells, evaluations)))


def _cells(row: Evaluation) -> list[str]:
    delay, rate = row.median_delay_seconds, row.false_alarms_per_series_day
    return [
        row.monitor or "(total)",
        *map(str, (row.incidents, row.caught, row.false_alarms)),
        *(
            "-" if share is None else f"{share:.2f}"
            for share in (row.precision, row.recall, row.f1)
        ),
        "-" if delay is None else format_duration(round(delay) * SECOND),
        number(None if rate is None else round(rate, 3)),
    ]
