"""`sapma run`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.options import DbOption
from monitor.cli.stderr import log_to_stderr
from monitor.errors import InputError


def run(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.")],
    db: DbOption = None,
    exit_at_end: Annotated[
        bool, typer.Option("--exit-at-end", help="Stop at the end offsets seen at the start.")
    ] = False,
) -> None:
    """Watch Kafka topics and write alarms to SQL. SIGTERM commits and exits."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until there is something to commit.
    from monitor.config.loading import load_config

    settings = load_config(config)
    for at, monitor in enumerate(settings.monitors):
        if monitor.topic is None:
            raise InputError(f'{config}: monitors[{at}]: give the "topic" to read from Kafka.')
    from monitor.service.daemon import run_daemon

    log_to_stderr(timed=True)
    run_daemon(settings, db or settings.database.get_secret_value(), exit_at_end)
