"""`sapma explain`"""

from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from monitor.cli.options import DEFAULT_DB, DbOption, Format, FormatOption, MonitorOption
from monitor.errors import InputError, did_you_mean
from sinks.times import from_datetime, parse_duration

if TYPE_CHECKING:
    from sinks.answer_sheet import Sheet
    from sinks.sql.database import Database


def explain(
    alarm_id: Annotated[
        str | None,
        typer.Argument(metavar="[ALARM_ID]", help="From `sapma alarms`. Its start is enough."),
    ] = None,
    series: Annotated[
        str | None, typer.Option("--series", metavar="NAME", help="A series, such as region=eu.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            "--at", metavar="TIME", help="ISO 8601; without an offset, in the monitor's timezone."
        ),
    ] = None,
    monitor: MonitorOption = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="Only this metric.")
    ] = None,
    db: DbOption = DEFAULT_DB,
    format: FormatOption = Format.TABLE,
) -> None:
    """Say why an alarm was raised or, with --series and --at, why none was."""
    from sinks.answer_sheet import print_answers
    from sinks.explanation import print_explanation
    from sinks.sql.database import Database
    from sinks.sql.queries import buckets_near, find_alarm, settings_by_hash

    if alarm_id is not None and (series, at, monitor, metric) == (None,) * 4:
        with Database.open(db or DEFAULT_DB, create=False) as database:
            alarm = find_alarm(database, alarm_id)
            settings = settings_by_hash(database, alarm.config_hash)
            buckets = buckets_near(database, alarm, settings)
        print_explanation(alarm, buckets, settings, format)
    elif alarm_id is None and series is not None and at is not None:
        moment = _moment(at)
        with Database.open(db or DEFAULT_DB, create=False) as database:
            sheets = _ask(database, series, moment, monitor, metric)
        print_answers(sheets, format)
    else:
        raise InputError("Give either an alarm's id alone, or both --series and --at.")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if 1900 <= moment.year <= 2200:
            return moment
    except ValueError:
        pass
    raise InputError(
        f'--at: "{text}" is not a time of the years 1900 to 2200 in ISO 8601, such as '
        "2026-03-02T08:15 or 2026-03-02T08:15+01:00."
    )


def _ask(
    database: "Database", series: str, moment: datetime, monitor: str | None, metric: str | None
) -> list["Sheet"]:
    """Every monitor that has the series answers."""
    from monitor.engine.grid import Grid
    from sinks.answers import answer
    from sinks.sql.circumstances import circumstances, series_names
    from sinks.sql.queries import monitor_settings

    stored = monitor_settings(database)
    if monitor is not None and monitor not in stored:
        raise _unknown("monitor", monitor, stored)
    asked = stored if monitor is None else {monitor: stored[monitor]}
    homes = {name: asked[name] for name, _ in series_names(database, series) if name in asked}
    if not homes:
        raise _unknown("series", series, [s for home, s in series_names(database) if home in asked])
    sheets = []
    for name, settings in homes.items():
        if metrics := sorted(own for own in settings["metrics"] if metric in (None, own)):
            zone = settings.get("timezone", "UTC")
            time = from_datetime(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)))
            grid = Grid(parse_duration(settings["bucket"]), zone)
            span = grid.start_of(grid.bucket_of(time)), grid.end_after(time)
            known = circumstances(database, name, settings, series, *span)
            sheets.append((known, [answer(known, own) for own in metrics]))
    if not sheets:
        raise _unknown("metric", metric or "", [m for s in homes.values() for m in s["metrics"]])
    return sheets


def _unknown(what: str, name: str, choices: Collection[str]) -> InputError:
    from sinks.terminal import inert

    # "eu" is nearest to "region=eu", however unlike they are as a whole.
    holding = [choice for choice in choices if name.lower() in choice.lower()]
    hint = did_you_mean(name, holding or choices) if choices else "None is stored yet."
    return InputError(inert(f'--{what}: the database has no {what} "{name}". {hint}').plain)
