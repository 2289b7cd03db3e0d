"""`sapma alarms`"""

import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_DB, DbOption, Format, FormatOption, MonitorOption
from monitor.errors import InputError, did_you_mean
from sinks.times import from_datetime, parse_duration


def alarms(
    db: DbOption = DEFAULT_DB,
    only_open: Annotated[bool, typer.Option("--open", help="Only those not ended.")] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help='Only those open at some point since "24h" ago, or since a time.'
        ),
    ] = None,
    monitor: MonitorOption = None,
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help='Only this series, such as "region=eu".')
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the first N.")
    ] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """List stored alarms, the most important first."""
    from sinks.sql.database import Database
    from sinks.sql.queries import list_alarms, monitor_settings
    from sinks.terminal import print_alarms

    start = None if since is None else _moment(since, datetime.now(UTC))
    with Database.open(db or DEFAULT_DB, create=False) as database:
        found = list_alarms(
            database, only_open=only_open, since=start, monitor=monitor, series=series, limit=limit
        )
        print_alarms(found, format)
        if monitor and (known := monitor_settings(database)) and monitor not in known:
            hint = did_you_mean(monitor, known)
            print(f'There is no monitor "{monitor}". {hint}', file=sys.stderr)


def _moment(text: str, now: datetime) -> int:
    """
    >>> now = datetime(1970, 1, 2, tzinfo=UTC)
    >>> _moment("23h", now), _moment("1970-01-01 01:00", now), _moment("1970-01-01T02:00+01", now)
    (3600000, 3600000, 3600000)
    """
    with suppress(ValueError, OverflowError):
        return from_datetime(now - timedelta(milliseconds=parse_duration(text)))
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        return from_datetime(moment.astimezone(UTC) if moment.tzinfo else moment)
    raise InputError(
        f'--since: "{text}" is neither a duration, such as "24h", '
        'nor a time, such as "2026-03-02T08:00Z".'
    )
