"""The streams of the drift benchmark. It needs only numpy, so that a peer's Python can run it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Values = NDArray[Any]  # floats with NaN for null, or text
Draw = Callable[[Generator, int, int], Values]  # from the hour and the number of rows

ROWS = (200, 1000, 5000)  # in each hourly window
SIZES = ("faint", "small", "medium", "large")
LEARNING_HOURS = 8 * 24
HEALTHY_HOURS, FOUND_WITHIN, CREEP_HOURS = 24, 3, 24

_COUNTRIES = np.array(["DE", "FR", "IT", "ES", "PL", "BR"])
_MIX = np.array([0.4, 0.3, 0.15, 0.1, 0.05, 0])


def _wave(hour: int) -> float:
    return float(np.sin(2 * np.pi * hour / 24))


def _countries(rng: Generator, rows: int, moved: float = 0, to: int = 1) -> Values:
    shares = _MIX.copy()
    shares[[0, to]] += -moved, moved
    return rng.choice(_COUNTRIES, rows, p=shares)


def _some(rng: Generator, share: float, these: Any, others: Values) -> Values:
    return np.where(rng.random(len(others)) < share, these, others)


def _skewed(rng: Generator, rows: int, sigma: float) -> Values:
    """Log-normal, moved and scaled to a mean of 0 and a deviation of 1."""
    return np.expm1(rng.normal(-(sigma**2) / 2, sigma, rows)) / np.sqrt(np.expm1(sigma**2))


STABLE: dict[str, Draw] = {
    "normal": lambda rng, hour, rows: rng.normal(size=rows),
    "log-normal": lambda rng, hour, rows: rng.lognormal(size=rows),
    "categories": lambda rng, hour, rows: _countries(rng, rows),
    "trivial shift": lambda rng, hour, rows: rng.normal(0.02 * (hour >= LEARNING_HOURS), 1, rows),
}
DAILY: dict[str, Draw] = {
    "daily mean": lambda rng, hour, rows: rng.normal(_wave(hour), 1, rows),
    "daily mix": lambda rng, hour, rows: _countries(rng, rows, 0.2 * _wave(hour)),
}


class Shift(NamedTuple):
    before: Draw
    after: Callable[[Generator, int, int, float], Values]  # as `Draw`, and from the size
    sizes: tuple[float, float, float, float]  # as in `SIZES`
    found_within: int = FOUND_WITHIN


_NORMAL, _CATEGORIES = STABLE["normal"], STABLE["categories"]
SHIFTS = {
    "mean": Shift(_NORMAL, lambda rng, _, rows, by: rng.normal(by, 1, rows), (0.125, 0.25, 0.5, 1)),
    "spread": Shift(
        _NORMAL, lambda rng, _, rows, by: rng.normal(0, by, rows), (1.125, 1.25, 1.5, 2)
    ),
    "skew": Shift(_NORMAL, lambda rng, _, rows, by: _skewed(rng, rows, by), (0.2, 0.4, 0.7, 1)),
    "tail": Shift(
        _NORMAL,
        lambda rng, _, rows, by: rng.normal(size=rows) + 5 * (rng.random(rows) < by),
        (0.015, 0.03, 0.06, 0.12),
    ),
    "category mix": Shift(
        _CATEGORIES, lambda rng, _, rows, by: _countries(rng, rows, by), (0.075, 0.15, 0.2, 0.3)
    ),
    "new category": Shift(
        _CATEGORIES,
        lambda rng, _, rows, by: _countries(rng, rows, by, to=5),
        (0.025, 0.05, 0.1, 0.2),
    ),
    "mean on a daily cycle": Shift(
        DAILY["daily mean"],
        lambda rng, hour, rows, by: rng.normal(_wave(hour) + by, 1, rows),
        (0.125, 0.25, 0.5, 1),
    ),
    "creep": Shift(
        _NORMAL,
        lambda rng, hour, rows, by: rng.normal(
            by * (hour + 1 - LEARNING_HOURS) / CREEP_HOURS, 1, rows
        ),
        (0.125, 0.25, 0.5, 1),
        CREEP_HOURS,
    ),
    "nulls": Shift(
        _NORMAL,
        lambda rng, _, rows, by: _some(rng, by, np.nan, rng.normal(size=rows)),
        (0.05, 0.1, 0.25, 0.5),
    ),
}


class Stream(NamedTuple):
    """One field. Only the windows after `LEARNING_HOURS` are counted."""

    kind: str
    size: float | None  # None for a healthy stream
    rows: int
    seed: int

    @property
    def name(self) -> str:
        return "/".join(map(str, self))

    @property
    def counted(self) -> range:
        hours = HEALTHY_HOURS if self.size is None else SHIFTS[self.kind].found_within
        return range(LEARNING_HOURS, LEARNING_HOURS + hours)

    @property
    def twin(self) -> "Stream":
        """The healthy stream that a shifted one began as."""
        healthy = {draw: kind for kind, draw in (STABLE | DAILY).items()}
        return self._replace(kind=healthy[SHIFTS[self.kind].before], size=None)

    def window(self, hour: int) -> Values:
        rng = np.random.default_rng([crc32(self.name.encode()), hour])
        if self.size is None:
            return (STABLE | DAILY)[self.kind](rng, hour, self.rows)
        if hour < LEARNING_HOURS:
            return SHIFTS[self.kind].before(rng, hour, self.rows)
        return SHIFTS[self.kind].after(rng, hour, self.rows, self.size)


def streams(seeds: Iterable[int]) -> Iterator[Stream]:
    for seed in seeds:
        for rows in ROWS:
            yield from (Stream(kind, None, rows, seed) for kind in STABLE | DAILY)
            for kind, shift in SHIFTS.items():
                yield from (Stream(kind, size, rows, seed) for size in shift.sizes)
