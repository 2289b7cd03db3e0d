"""`sapma evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.options import (
    DEFAULT_DB,
    ConfigOption,
    DbOption,
    Format,
    FormatOption,
    MonitorOption,
)
from monitor.errors import InputError
from sinks.times import parse_duration


def evaluate(
    incidents: Annotated[
        Path, typer.Option(metavar="CSV", help="Known incidents: series,start,end.")
    ],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Replay these. Without any, use stored alarms."),
    ] = None,
    config: ConfigOption = None,
    db: DbOption = None,
    slack: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How early or late an alarm may be and still count."),
    ] = "0s",
    monitor: MonitorOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Measure alarms against known incidents. With --db, the result is stored too."""
    from monitor.evaluation.history import History, stored_histories
    from monitor.evaluation.report import evaluate_histories
    from monitor.sources.incidents import read_incidents
    from sinks.sql.database import Database

    try:
        margin = parse_duration(slack)
    except ValueError as error:
        raise InputError(f"--slack: {error}") from None
    read_incidents(incidents, "UTC")  # A mistake in it should show before a long replay.
    if files:
        from monitor.cli.replay import replay_with_progress

        histories = [
            History(
                run.monitor.name, run.monitor.bucket, run.monitor.timezone, run.alarms, run.spans
            )
            for run in replay_with_progress(files, config, db)
        ]
    else:
        with Database.open(db or _configured_database(config), create=False) as database:
            histories = stored_histories(database)
    evaluate_histories(
        histories, incidents, store_in=db, slack=margin, monitor=monitor, format=format
    )


def _configured_database(config: Path | None) -> str:
    from monitor.config.loading import load_config

    return load_config(config).database.get_secret_value() if config else DEFAULT_DB
