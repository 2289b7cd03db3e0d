"""From the fields of records to events. Every format passes through here."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import nan

import numpy as np

from monitor.config.conditions import Filter
from monitor.config.metric import Metric
from monitor.config.models import Monitor
from monitor.engine.events import Events
from monitor.engine.windows.model.reading import faults
from monitor.sources.batch import REJECTS_PER_BATCH, Batch
from monitor.sources.column import Column, Floats, Ints, Mask
from monitor.sources.conditions import apply_filter
from monitor.sources.fields import window_forms
from monitor.sources.hashing import (
    LONGEST_SERIES_NAME,
    MEMORY_BUDGET,
    REFUSED_KEY,
    UNSTORABLE,
    DistinctHashes,
    SeriesKeys,
)
from monitor.sources.times import NO_TIME, TimeReader
from monitor.sources.window_fields import WindowField
from sinks.records import Reject
from sinks.times import DAY

LONGEST_PAYLOAD = 1000
_LONGEST_QUOTE = 60
_NOT_A_NUMBER = "is not a number"
_NOT_PLAIN_TEXT = "is an object or an array, or holds NUL or a lone surrogate"


@dataclass(frozen=True)
class Records:
    """Some records, split into the fields that a monitor reads."""

    columns: Mapping[str, Column]
    unreadable: Mapping[int, str]  # the reason, by row
    position: Callable[[int], str]
    payload: Callable[[int], bytes | None]

    def reject(self, row: int, reason: str) -> Reject:
        payload = (self.payload(row) or b"")[:LONGEST_PAYLOAD].decode(errors="replace")
        texts = (self.position(row), reason, payload)
        return Reject(*(UNSTORABLE.sub("\ufffd", text) for text in texts))


class _Verdicts:
    """Which records are still valid, and the first fault of each of the others."""

    def __init__(self, records: Records, size: int) -> None:
        self.columns = records.columns
        self._unreadable = records.unreadable
        self._faults: list[tuple[Mask, str, str]] = []
        self.valid = np.ones(size, np.bool_)
        self.valid[list(records.unreadable)] = False

    def refuse(self, rows: Mask, field: str, cause: str) -> None:
        if rows.any():
            self.valid &= ~rows
            self._faults.append((rows, field, cause))

    def passing(self, conditions: Filter, rows: Mask) -> Mask:
        passing, undecided = apply_filter(conditions, self.columns, rows)
        for field, doubts in undecided.items():
            self.refuse(doubts, field, _NOT_A_NUMBER)
        return passing

    def reason(self, row: int) -> str:
        if row in self._unreadable:
            return self._unreadable[row]
        field, cause = next((field, cause) for rows, field, cause in self._faults if rows[row])
        value = self.columns[field].values[row]
        if not isinstance(value, str | int | float):
            return f'"{field}" {cause}'
        shown = value[:_LONGEST_QUOTE] if isinstance(value, str) else value
        return f'"{field}" {cause}: {json.dumps(shown, ensure_ascii=False)[: 2 * _LONGEST_QUOTE]}'


class Projection:
    def __init__(self, monitor: Monitor, day_first: bool | None = None) -> None:
        self._monitor = monitor
        self._time_reader = TimeReader(monitor.time_format, monitor.timezone, day_first)
        self._forms = window_forms(monitor)
        self._series = SeriesKeys(monitor)
        self._distinct = DistinctHashes()
        self._today = 0

    def project(self, records: Records, latest: int) -> tuple[Batch, Ints]:
        """The batch, and the record that each of its events came from."""
        self._bound_memory(latest // DAY)
        monitor = self._monitor
        verdicts = _Verdicts(records, len(records.columns[monitor.time]))
        times = self._times(verdicts, latest)
        fields = {it: WindowField(records.columns[it], forms) for it, forms in self._forms.items()}
        labels = np.zeros(len(times), np.bool_)
        if model := monitor.model:  # A label on its own lacks the fields that `where` tests.
            labels = fields[model.label].present & ~fields[model.prediction].present
        observed = verdicts.passing(monitor.where, verdicts.valid & ~labels)
        selected = observed | (verdicts.valid & labels)
        keys = self._keys(verdicts, selected)
        values = {
            name: self._values(metric, verdicts, observed)
            for name, metric in monitor.metrics.items()
        }
        words: dict[int, str] = {}
        for name, field in fields.items():
            verdicts.refuse(selected & field.not_numbers, name, _NOT_A_NUMBER)
            verdicts.refuse(selected & field.not_text, name, _NOT_PLAIN_TEXT)
            values.update(field.columns(name, selected))
            words |= field.words
        events = Events(times, selected, keys, values, self._series.names, words)
        for rows, name, cause in faults(model, events) if model else ():
            verdicts.refuse(rows, name, cause)
        kept, invalid = np.flatnonzero(verdicts.valid), np.flatnonzero(~verdicts.valid)
        sampled = invalid[:REJECTS_PER_BATCH].tolist()
        batch = Batch(
            events.take(kept) if len(invalid) else events,
            len(invalid),
            [records.reject(row, verdicts.reason(row)) for row in sampled],
            lambda row, reason: records.reject(int(kept[row]), reason),
        )
        return batch, kept

    def _bound_memory(self, today: int) -> None:
        is_new_day, self._today = today != self._today, today  # Keys come and go.
        # Replaced and not cleared, since earlier batches still hold the names.
        if is_new_day or self._series.bytes_held > MEMORY_BUDGET:
            self._series = SeriesKeys(self._monitor)
        if is_new_day or self._distinct.bytes_held > MEMORY_BUDGET:
            self._distinct = DistinctHashes()

    def _times(self, verdicts: _Verdicts, latest: int) -> Ints:
        field = self._monitor.time
        column = verdicts.columns[field]
        times = self._time_reader.read(column)
        spelling = self._monitor.time_format or "ISO 8601 or epoch; time_format sets another"
        verdicts.refuse(~column.present, field, "is missing")
        verdicts.refuse(times == NO_TIME, field, f"is not a time from 1900 to 2200 ({spelling})")
        verdicts.refuse(times > latest, field, "is further in the future than max_future")
        return times

    def _keys(self, verdicts: _Verdicts, selected: Mask) -> Ints:
        by = self._monitor.by
        if not by:
            return np.full(len(selected), self._series[()])
        parts = [verdicts.columns[field].take(selected) for field in by]
        keys = np.full(len(selected), REFUSED_KEY)
        if len(by) == 1:
            keys[selected] = parts[0].map_texts(self._series.__getitem__, np.int64)
        else:
            texts = zip(*(part.texts for part in parts), strict=True)
            keys[selected] = np.fromiter(map(self._series.__getitem__, texts), np.int64)
        if (refused := selected & (keys == REFUSED_KEY)).any():
            self._refuse_keys(verdicts, refused)
        return keys

    def _refuse_keys(self, verdicts: _Verdicts, refused: Mask) -> None:
        by = self._monitor.by
        lengths = np.zeros((len(by), len(refused)), np.int64)
        for at, field in enumerate(by):
            texts = [text or "" for text in verdicts.columns[field].take(refused).texts]
            lengths[at, refused] = list(map(len, texts))
            odd = refused.copy()
            odd[refused] = [bool(UNSTORABLE.search(text, 0, LONGEST_SERIES_NAME)) for text in texts]
            verdicts.refuse(odd, field, _NOT_PLAIN_TEXT)
        too_long = f"makes the series' name longer than {LONGEST_SERIES_NAME:,} characters"
        for at, field in enumerate(by):
            verdicts.refuse(refused & (lengths.argmax(axis=0) == at), field, too_long)

    def _values(self, metric: Metric, verdicts: _Verdicts, selected: Mask) -> Floats:
        taken = verdicts.passing(metric.where, selected)
        if metric.agg == "share":
            for field, condition in metric.when.items():
                if condition.exists is None:
                    taken = taken & verdicts.columns[field].present
            return np.where(taken, verdicts.passing(metric.when, taken), nan)
        if metric.field is None:
            return np.where(taken, 1.0, nan)
        column = verdicts.columns[metric.field]
        if metric.agg == "count":
            return np.where(taken & column.present, 1.0, nan)
        if metric.agg == "distinct":
            values, cause = np.full(len(taken), nan), _NOT_PLAIN_TEXT
            values[taken] = column.take(taken).map_texts(self._distinct.__getitem__, float)
        else:
            values, cause = np.where(taken, column.numbers, nan), _NOT_A_NUMBER
        verdicts.refuse(taken & column.present & np.isnan(values), metric.field, cause)
        return values
