"""The ways in which a monitor can say how its times are written."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator

from monitor.errors import did_you_mean

MICROSECONDS_IN = {"epoch_s": 1e6, "epoch_ms": 1e3, "epoch_us": 1.0, "epoch_ns": 1e-3}


def _usable(pattern: str) -> str:
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        usable = datetime.strptime(example.strftime(pattern), pattern).year == 2001  # noqa: DTZ007
    except Exception:  # A repeated directive raises re.error, an unknown one ValueError.
        usable = False
    if not usable and pattern not in MICROSECONDS_IN:
        raise ValueError(
            f'"{pattern}" is neither a strptime pattern with a year, such as "%d/%m/%Y %H:%M", '
            f"nor an epoch unit. {did_you_mean(pattern, MICROSECONDS_IN)}"
        )
    return pattern


TimeFormat = Annotated[str, AfterValidator(_usable)]
