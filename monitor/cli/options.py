"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.errors import InputError
from sinks.formats import Format

__all__ = ["DEFAULT_DB", "ConfigOption", "DbOption", "Format", "FormatOption", "MonitorOption"]

DEFAULT_DB = "sqlite:///sapma.db"


def _not_empty(url: str | None) -> str | None:
    # With --db "$UNSET", the default would be used unnoticed.
    if url == "":
        raise InputError("--db is empty. Give a URL, or leave the option out.")
    return url


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the records.")
]
DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        help="sqlite:///FILE or postgresql://USER@HOST/NAME.",
        callback=_not_empty,
    ),
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The YAML config.")
]
MonitorOption = Annotated[
    str | None, typer.Option("--monitor", metavar="NAME", help="Only this monitor.")
]
