"""`sapma replay`"""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.backtests import (
    FilesArgument,
    FromOption,
    Input,
    JobsOption,
    SchedulerOption,
    ToOption,
    reporting,
    run_jobs,
)
from monitor.cli.options import ConfigOption, DbOption, Format, FormatOption
from monitor.service.pool import open_pool

_NO_CONFIG = "Without a config"


def replay(
    files: FilesArgument = None,
    config: ConfigOption = None,
    db: DbOption = None,
    as_arrived: Annotated[
        bool, typer.Option("--as-arrived", help="Keep the files' order, as Kafka would.")
    ] = False,
    format: FormatOption = Format.TABLE,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write the alarms' pictures.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The time column.", rich_help_panel=_NO_CONFIG),
    ] = None,
    time_format: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="Such as %d/%m/%Y %H:%M or epoch_ms.",
            rich_help_panel=_NO_CONFIG,
        ),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of times with no offset.", rich_help_panel=_NO_CONFIG),
    ] = None,
    bucket: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Such as 5m.", rich_help_panel=_NO_CONFIG),
    ] = None,
    since: FromOption = None,
    until: ToOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Run the engine over files or a topic's past, and print the alarms."""
    from sinks.records import tie_break
    from sinks.terminal import print_alarms

    flags = {"time": time, "time_format": time_format, "timezone": timezone, "bucket": bucket}
    hints = {name: value for name, value in flags.items() if value is not None}
    planned = Input(files, since, until, scheduler, as_arrived, hints).jobs(config)
    with reporting(report, db) as (db, results), open_pool(jobs, scheduler) as pool:
        results += run_jobs(planned, db, pool)
    print_alarms(sorted((a for result in results for a in result.alarms), key=tie_break), format)
