"""`sapma warm`"""

from typing import Annotated

import typer

from monitor.cli.backtests import summarize
from monitor.cli.inputs import FilesArgument
from monitor.cli.options import ConfigArgument, DbOption, MonitorOption, chosen, read_moment
from monitor.cli.stderr import progress, say
from monitor.service.clock import Clock
from sinks.times import format_time


def warm(
    config: ConfigArgument,
    files: FilesArgument,
    db: DbOption = None,
    monitor: MonitorOption = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="The topic counts from then. By default the files' end."),
    ] = None,
) -> None:
    """Give new monitors a past from files, so that `sapma run` needs no warm-up."""
    from monitor.config.loading import load_live_config
    from monitor.service import warming
    from sinks.sql.database import Database

    settings, now = load_live_config(config), Clock().now()
    with Database.open(db or settings.database.get_secret_value()) as database:
        for own in chosen({it.name: it for it in settings.monitors}, monitor):
            end = None if until is None else read_moment("--until", until, now, own.timezone)
            with progress(f"Warming {own.name}") as on_progress:
                result, end = warming.warm(own, files or (), database, end, now, on_progress)
            summarize([result], f"Warmed {own.name} with")
            say(f"`sapma run` will count its topic's events from {format_time(end)} on.")
