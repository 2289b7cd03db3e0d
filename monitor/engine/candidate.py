"""The life of one candidate: signals gather, it is raised, it grows, and it ends."""

from collections.abc import Sequence
from statistics import median

from msgspec import Struct

from sinks.records import Signal

# All three count a series' own buckets, so a sparse series gets as many chances as a busy one.
AGREE_WITHIN = 3
QUIET_TO_END = 12
LONGEST_QUIET = 512

METHODS_TO_RAISE = 2
CLEARLY_AWAY = 4.0  # robust units
MAX_SIGNALS = 64


class Departure(Struct):
    """Where one metric stood when it first signalled, and how far it has been from there."""

    expected: float
    scale: float
    offset: float  # smoothed, over its recent signals
    farthest: Signal


class TemporalCandidate(Struct):
    """The signals of one series, across metrics and methods, in the same or nearby buckets."""

    started_at: int
    strongest: Signal
    config_hash: str
    raised_at: int | None = None
    signals: list[Signal] = []
    evidence_count: int = 0
    events: int = 0
    peaks: dict[str, float] = {}  # by method
    departures: dict[str, Departure] = {}  # by metric
    age: int = 0
    heard_at: dict[str, int] = {}  # by method: the age at its last signal
    quiet_events: int = 0
    quiet_values: list[float] = []  # the strongest metric's latest, since the last signal

    @property
    def metric(self) -> str:
        return self.strongest.metric or ""

    @property
    def quiet_for(self) -> int:
        return self.age - max(self.heard_at.values())

    @property
    def has_lapsed(self) -> bool:
        """Nothing confirmed it in time."""
        return self.raised_at is None and self.quiet_for >= AGREE_WITHIN - 1

    def is_echo(self, signal: Signal) -> bool:
        """Methods with a memory go on about an incident when its metric has long come back."""
        departure = self.departures.get(signal.metric or "")
        if departure is None or abs(departure.offset) < CLEARLY_AWAY * departure.scale:
            return False
        return _distance(signal) < abs(departure.offset) / 4

    def hear(self, signals: Sequence[tuple[Signal, float]], events: int, known_at: int) -> None:
        """Take in one bucket's signals, each with the scale of its metric."""
        self.age += 1
        self.events += self.quiet_events + events
        self.quiet_events, self.quiet_values = 0, []
        for signal, scale in signals:
            self._keep(signal)
            self.heard_at[signal.method] = self.age
            self.peaks[signal.method] = max(self.peaks.get(signal.method, 0), signal.score)
            self._depart(signal, scale)
        agreeing = sum(self.age - heard < AGREE_WITHIN for heard in self.heard_at.values())
        if self.raised_at is None and agreeing >= METHODS_TO_RAISE:
            self.raised_at = known_at

    def pass_quietly(self, observed: float | None, events: int) -> None:
        """A bucket with no signal. `observed` is the strongest metric's value, if it has one."""
        self.age += 1
        self.quiet_events += events
        if observed is not None:
            self.quiet_values = [*self.quiet_values[1 - QUIET_TO_END :], observed]

    def resolution(self, expected: float) -> str | None:
        """Why it is over, given what the baseline now expects; None while it goes on."""
        if len(self.quiet_values) < QUIET_TO_END:
            return "expired" if self.quiet_for >= LONGEST_QUIET else None
        before, level = self.departures[self.metric], median(self.quiet_values)
        remaining = (level - before.expected) * (1 if before.offset > 0 else -1)
        if remaining <= max(0.75 * before.scale, abs(before.offset) / 4):
            return "recovered"
        taken = abs(level - expected) <= remaining / 4
        return "new_normal" if taken or self.quiet_for >= LONGEST_QUIET else None

    def _depart(self, signal: Signal, scale: float) -> None:
        assert signal.metric and signal.observed is not None and signal.expected is not None
        first = Departure(signal.expected, scale, signal.observed - signal.expected, signal)
        departure = self.departures.setdefault(signal.metric, first)
        departure.offset += 0.2 * (signal.observed - departure.expected - departure.offset)
        if _distance(signal) > _distance(departure.farthest):
            departure.farthest = signal

    def _keep(self, signal: Signal) -> None:
        """Evidence is bounded: the opening signals, each method's first, and the latest."""
        self.evidence_count += 1
        if signal.score > self.strongest.score:
            self.strongest = signal
        self.signals.append(signal)
        if len(self.signals) > MAX_SIGNALS:
            methods = {kept.method for kept in self.signals[: MAX_SIGNALS // 2]}
            for at, kept in enumerate(self.signals[MAX_SIGNALS // 2 :], MAX_SIGNALS // 2):
                if kept.method in methods and kept != self.strongest:
                    del self.signals[at]
                    break
                methods.add(kept.method)


def _distance(signal: Signal) -> float:
    return abs((signal.observed or 0) - (signal.expected or 0))
