"""`sapma serve`"""

import os
import signal
import threading
from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_DB, ConfigOption, DbOption, LogFormatOption
from monitor.cli.stderr import log_to_stderr
from monitor.errors import InputError


def serve(
    db: DbOption = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="By default 127.0.0.1:8080. Any other host needs a token in SAPMA_TOKEN.",
        ),
    ] = None,
    config: ConfigOption = None,
    log_format: LogFormatOption = "text",
) -> None:
    """Serve the web page and the JSON API from a database, with no daemon."""
    from pydantic import ValidationError

    from monitor.config.http import Http
    from monitor.config.loading import load_config

    loaded = load_config(config) if config else None
    settings = dict(loaded.http) if loaded and loaded.http else {}
    given = {"listen": listen, "token": os.environ.get("SAPMA_TOKEN") or None}
    try:
        http = Http.model_validate(settings | {k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        named = cause.replace('"listen"', "--listen").replace('"token"', "token in SAPMA_TOKEN")
        raise InputError(named[0].upper() + named[1:]) from None

    from monitor.service.clock import Clock
    from monitor.service.vitals import Vitals
    from monitor.web.server import serving
    from sinks.sql.database import Database

    log_to_stderr(log_format)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    url = db or (loaded.database.get_secret_value() if loaded else DEFAULT_DB)
    with Database.open(url, create=False) as database, serving(database, http, Vitals(Clock())):
        stop.wait()
