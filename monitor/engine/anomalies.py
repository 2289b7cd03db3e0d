"""Follows each series' signals through candidates to ANOMALY alarms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from monitor.engine.aggregates.base import Ints
from monitor.engine.alarms import AlarmWriter, rounded
from monitor.engine.candidate import TemporalCandidate
from monitor.engine.detection import Judgement
from monitor.engine.pieces import ChangedPieces, Pieces, numbered, pack
from monitor.engine.roster import Roster
from sinks.records import Alarm, Signal


@dataclass(frozen=True)
class JudgedRows:
    """Closed buckets, sorted by slot and then time."""

    slots: Ints
    starts: Ints
    known_at: Ints  # the end of the bucket whose events settled the row
    events: Ints
    muted: NDArray[np.bool_]
    metrics: Mapping[str, Judgement]


class Anomalies:
    """Python runs only for the rows of a series that has a candidate."""

    def __init__(self, writer: AlarmWriter, roster: Roster, methods: Sequence[str]) -> None:
        self._writer, self._roster, self._methods = writer, roster, methods
        self._candidates: dict[int, TemporalCandidate] = {}  # by slot
        self._touched: set[int] = set()
        self._stored: set[int] = set()

    def follow(self, rows: JudgedRows) -> Iterator[Alarm]:
        by_metric = [judged.signals.any(axis=1) for judged in rows.metrics.values()]
        signalled = np.logical_or.reduce(by_metric) & ~rows.muted
        signal_rows = np.append(np.flatnonzero(signalled), len(signalled))
        slots = np.union1d(rows.slots[signalled], np.fromiter(self._candidates, np.int64))
        firsts, ends = np.searchsorted(rows.slots, (slots, slots + 1)).tolist()
        for slot, row, end in zip(slots.tolist(), firsts, ends, strict=True):
            while row < end:
                if slot not in self._candidates:
                    row = int(signal_rows[np.searchsorted(signal_rows, row)])
                if row < end:
                    row, alarm = self._follow_one(slot, rows, signalled, range(row, end))
                    if alarm:
                        yield alarm

    def _follow_one(
        self, slot: int, rows: JudgedRows, signalled: NDArray[np.bool_], span: range
    ) -> tuple[int, Alarm | None]:
        """Runs one candidate until it ends or the rows do. Gives the next row, and any change."""
        candidate, series, grew = self._candidates.get(slot), self._roster.names[slot], False
        self._touched.add(slot)
        for row in span:
            events, known_at = int(rows.events[row]), int(rows.known_at[row])
            signals = list(self._signals(rows, row)) if signalled[row] else []
            if candidate and candidate.raised_at is not None:
                signals = [heard for heard in signals if not candidate.is_echo(heard[0])]
            if signals:
                if candidate is None:
                    first = signals[0][0]
                    candidate = TemporalCandidate(
                        first.bucket_start, first, self._writer.config_hash
                    )
                    self._candidates[slot] = candidate
                candidate.hear(signals, events, known_at)
                grew = candidate.raised_at is not None
                continue
            assert candidate is not None
            lead = rows.metrics[candidate.metric]
            observed, expected = float(lead.observed[row]), float(lead.expected[row])
            candidate.pass_quietly(None if isnan(expected) else observed, events)
            if candidate.has_lapsed:
                del self._candidates[slot]
                return row + 1, None
            if resolution := candidate.resolution(expected):
                del self._candidates[slot]
                return row + 1, self._writer.anomaly(series, candidate, known_at, resolution)
        return span.stop, self._writer.anomaly(series, candidate) if candidate and grew else None

    def _signals(self, rows: JudgedRows, row: int) -> Iterator[tuple[Signal, float]]:
        start = int(rows.starts[row])
        for metric, judged in rows.metrics.items():
            observed, expected = float(judged.observed[row]), float(judged.expected[row])
            for method, score in zip(self._methods, judged.signals[row].tolist(), strict=True):
                if score:
                    signal = Signal(method, metric, start, rounded(score), observed, expected)
                    yield signal, float(judged.scale[row])

    def expire(self, slot: int, ended_at: int) -> Iterator[Alarm]:
        if candidate := self._candidates.pop(slot, None):
            self._touched.add(slot)
            if candidate.raised_at is not None:
                yield self._writer.anomaly(self._roster.names[slot], candidate, ended_at, "expired")

    def expire_metrics(self, metrics: set[str], ended_at: int) -> Iterator[Alarm]:
        for slot, candidate in list(self._candidates.items()):
            if candidate.metric in metrics:
                yield from self.expire(slot, ended_at)

    def checkpoint(self) -> ChangedPieces:
        alive = self._touched & self._candidates.keys()
        ended = (self._touched - alive) & self._stored
        self._stored, self._touched = (self._stored | alive) - ended, set()
        changed: ChangedPieces = {f"candidates/{slot}": None for slot in ended}
        return changed | {f"candidates/{slot}": pack(self._candidates[slot]) for slot in alive}

    def restore(self, pieces: Pieces) -> None:
        for slot, piece in numbered(pieces, "candidates"):
            self._candidates[slot] = msgpack.decode(piece, type=TemporalCandidate)
        self._stored = set(self._candidates)
