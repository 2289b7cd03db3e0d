"""A monitor for a file that comes with no config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from monitor.config.fields import Section, Timezone
from monitor.config.models import Monitor
from monitor.errors import InputError, did_you_mean
from monitor.sources.column import Column, Ints
from monitor.sources.dates import looks_like_date
from monitor.sources.fields import matching_names, plain_name
from monitor.sources.formats import open_file
from monitor.sources.formats.layout import TIME_NAMES, unnamed
from monitor.sources.times import NO_TIME, TimeReader
from sinks.times import DAY, HOUR, MINUTE, SECOND, format_duration

_SPACINGS = 100
_ROUND_WIDTHS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 250, 500),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 12, 24)),
)
_JITTER = 0.1
_TIME_WORD = re.compile(r"time|date|epoch|(\b|_)(ts|at)$", re.IGNORECASE)
_SMALLEST_EPOCH = 1e8


@dataclass(frozen=True)
class Inferred:
    monitor: Monitor
    description: str


class _Zone(Section):
    timezone: Timezone


def infer_monitor(
    path: Path | str,
    *,
    time: str | None = None,
    time_format: str | None = None,
    timezone: str = "UTC",
    bucket: str | int | None = None,
) -> Inferred:
    """Looks only at the first rows. `bucket` is a duration such as "5m", or milliseconds."""
    try:
        timezone = _Zone(timezone=timezone).timezone
        return _infer(Path(path), time, time_format, timezone, bucket)
    except ValidationError as error:
        problem = error.errors()[0]
        setting = problem["loc"][0]
        place = f"--{setting}" if setting in ("bucket", "timezone") else f"{path}: {setting}"
        raise InputError(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None


def _infer(
    path: Path, time: str | None, time_format: str | None, timezone: str, bucket: str | int | None
) -> Inferred:
    file = open_file(path)
    columns = {name: Column(values) for name, values in file.sample().items() if name}
    if not any(column.present.any() for column in columns.values()):
        raise InputError(
            f"{path}: found no events. Give rows below a header, or one JSON object on each line "
            "(an array of them is read from a .json file)."
        )
    timelike = [name for name in columns if _holds_times(name, columns[name], time_format)]
    time = _named_column(path, time, columns) if time else _time_column(path, timelike, columns)
    reader = TimeReader(time_format, timezone, None if time_format else file.day_first(time))
    times = _first_times(path, time, columns[time], reader)
    unwatched = {time, *timelike, *map(unnamed, range(len(columns)))}
    numeric = [name for name in columns if name not in unwatched and _holds_numbers(columns[name])]
    if not numeric:
        raise InputError(
            f"{path}: none of the columns ({', '.join(columns)}) holds plain numbers to watch. "
            'To count events, give a --config with "metrics: {events: {agg: count}}".'
        )
    width = _bucket_width(path, times) if bucket is None else bucket
    settings = {
        "name": Path(re.sub(r"(?i)\.gz$", "", path.name)).stem[:200],
        "time": time,
        "time_format": time_format,
        "timezone": timezone,
        "bucket": f"{width}ms" if isinstance(width, int) else width,
        "metrics": {name: {"agg": "mean", "field": name} for name in numeric},
    }
    monitor = Monitor.model_validate(settings)
    ignored = [name for name in columns if name != time and name not in numeric]
    return Inferred(monitor, _describe(monitor, ignored, times))


def _holds_numbers(column: Column) -> bool:
    return bool(2 * column.not_numbers.sum() < column.present.sum())


def _holds_times(name: str, column: Column, time_format: str | None) -> bool:
    texts = column.take(column.present).texts[:_SPACINGS]
    if time_format and "%" in time_format:
        times = int((TimeReader(time_format).read(Column(texts)) != NO_TIME).sum())
    elif _TIME_WORD.search(name) and _holds_numbers(column):
        times = int((Column(texts).numbers >= _SMALLEST_EPOCH).sum())
    else:
        times = sum(looks_like_date(text.strip()) for text in texts)
    return 2 * times > len(texts)


def _named_column(path: Path, time: str, columns: Mapping[str, Column]) -> str:
    if matches := matching_names(time, columns):
        return matches[0]
    raise InputError(f'{path}: --time: there is no column "{time}". {did_you_mean(time, columns)}')


def _time_column(path: Path, timelike: list[str], columns: Mapping[str, Column]) -> str:
    named = [name for name in timelike or columns if plain_name(name) in TIME_NAMES]
    for candidates in (matching_names("timestamp", named), named, timelike):
        if len(candidates) == 1:
            return candidates[0]
    examples = (f'{name} ("{_example(columns[name])}")' for name in (timelike or [*columns])[:10])
    doubt = "more than one column holds times" if timelike else "no column clearly holds times"
    raise InputError(f"{path}: {doubt}. Name one with --time: {', '.join(examples)}.")


def _example(column: Column) -> str:
    return str(next(filter(None, column.texts), ""))[:60]


def _first_times(path: Path, name: str, column: Column, reader: TimeReader) -> Ints:
    times = reader.read(column)
    if 2 * (times != NO_TIME).sum() < max(column.present.sum(), 1):
        example = _example(column.take(times == NO_TIME))
        raise InputError(
            f'{path}: cannot read "{example}" in "{name}" as a time from 1900 to 2200. Give its '
            'pattern with --time-format, such as "%d/%m/%Y %H:%M", or another column with --time.'
        )
    return np.compress(times != NO_TIME, times)


def _bucket_width(path: Path, times: Ints) -> int:
    """The least round width that leaves no bucket empty between evenly spaced rows."""
    first_distinct = list(dict.fromkeys(times.tolist()))[: _SPACINGS + 1]
    if len(first_distinct) < 2:
        raise InputError(
            f"{path}: the first rows all have one time, so they do not show how wide a bucket "
            'should be. Set it with --bucket, such as "--bucket 1m".'
        )
    spacing = float(np.median(np.diff(sorted(first_distinct))))
    wide_enough = (width for width in _ROUND_WIDTHS if width >= spacing * (1 - _JITTER))
    return next(wide_enough, int(np.ceil(spacing / DAY - _JITTER)) * DAY)


def _describe(monitor: Monitor, ignored: list[str], times: Ints) -> str:
    text = (
        f'{monitor.name}: time from "{monitor.time}" ({monitor.timezone} unless it has an offset), '
        f"{format_duration(monitor.bucket)} buckets, the mean of {_listed(list(monitor.metrics))}."
    )
    if ignored:
        text += f" Ignored: {_listed(ignored)}."
    sharing = len(times) / len(np.unique(times // monitor.bucket))
    if sharing >= 1.5:
        text += (
            f" About {sharing:.0f} rows share a bucket and are averaged;"
            ' to split or count them, give a --config with "by" and "metrics".'
        )
    return text


def _listed(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
