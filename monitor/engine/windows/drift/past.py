"""What one field of one series has looked like, and whether a window departs from that."""

from typing import Any, NamedTuple

from msgspec import Struct, field

from monitor.engine.windows.drift.comparison import Comparison
from monitor.engine.windows.drift.limits import LEAST_HISTORY, NO_HISTORY, View, extended, view
from monitor.engine.windows.drift.samples import NOTHING, Sample
from sinks.times import DAY, HOUR

WEEKEND = 24  # A slot is a time of day, plus this on Saturday and Sunday.
DETAIL, _SLOT_DETAIL = 256, 64
_WARM_UP, _NEW_NORMAL_AFTER, _MEMORY = DAY, 3 * DAY, 14 * DAY
_LEAST_WINDOWS = 8  # for each of those, where windows are long
_HABIT_AFTER = 3  # departures in a row at one time of day
_CALM_WINDOWS = 2
_STILL_AWAY = 0.5  # of the threshold
_VETO = 4  # A window at half the distance to its time of day's limit is ordinary for that time.


class Occasion(NamedTuple):
    """What all series share in one window."""

    slot: int
    width: int
    fields: int
    threshold: float

    def windows_in(self, span: int) -> int:
        return max(span // self.width, _LEAST_WINDOWS)

    @property
    def visit(self) -> float:
        """The windows that one day adds to a slot."""
        return max(HOUR / self.width, 1)


class Profile(Struct):
    overall: Sample = NOTHING
    slots: dict[int, Sample] = {}

    def learn(self, sample: Sample, occasion: Occasion) -> None:
        self.overall = self.overall.plus(sample, 2 * occasion.windows_in(_MEMORY // 2), DETAIL)
        known = self.slots.get(occasion.slot, NOTHING)
        self.slots[occasion.slot] = known.plus(sample, 10 * occasion.visit, _SLOT_DETAIL)


class Streak(Struct):
    """Windows that depart. It takes less to stay away than to leave, and two calm ones to end."""

    away: int = 0
    calm: int = 0

    def follow(self, score: float, threshold: float) -> bool:
        """Whether this window departs."""
        departs = score >= threshold * (_STILL_AWAY if self.away else 1)
        self.away, self.calm = self.away + departs, 0 if departs else self.calm + 1
        if self.calm >= _CALM_WINDOWS:
            self.away = self.calm = 0
        return departs


class Judgement(NamedTuple):
    view: View
    score: float | None  # None while warming up
    departs: bool = False
    by_time_of_day: bool = False
    is_new_normal: bool = False


class Past(Struct):
    usual: Profile = field(default_factory=Profile)
    departed: Profile = field(default_factory=Profile)  # the windows of the present streak
    streak: Streak = field(default_factory=Streak)
    windows: int = 0
    overall_history: Any = None
    slot_history: Any = None
    departures: dict[int, int] = {}  # by slot: streaks that held it, since it was last usual

    def __post_init__(self) -> None:
        if self.overall_history is None:
            self.overall_history = self.slot_history = NO_HISTORY

    def judge(self, sample: Sample, occasion: Occasion) -> Judgement | None:
        """Learns from the window too. None for the very first."""
        self.windows += 1
        if not self.usual.overall.events:
            self.usual.learn(sample, occasion)
            return None
        overall = view(
            Comparison(sample, self.usual.overall), self.overall_history, occasion.fields
        )
        timely = self._at_this_time(sample, occasion)
        shown, score = self._weigh(overall, timely, occasion.threshold)
        is_warm = self.windows > occasion.windows_in(_WARM_UP)
        was_away = self.streak.away
        departs = is_warm and self.streak.follow(score, occasion.threshold)
        if not (departs and was_away):  # A streak counts once, however long it is.
            self.overall_history = extended(self.overall_history, overall.comparison)
            if timely:
                self.slot_history = extended(self.slot_history, timely.comparison)
        if was_away and not self.streak.away:
            self._keep_habits()
        if departs:
            self.departed.learn(sample, occasion)
        else:
            self.usual.learn(sample, occasion)
            self.departures.pop(occasion.slot, None)
        is_new_normal = self.streak.away >= occasion.windows_in(_NEW_NORMAL_AFTER)
        if is_new_normal:
            self.usual, self.departed, self.streak = self.departed, Profile(), Streak()
            self.departures = {}
        return Judgement(shown, score if is_warm else None, departs, shown is timely, is_new_normal)

    def _at_this_time(self, sample: Sample, occasion: Occasion) -> View | None:
        """Until a weekend's hour is well known, the weekdays' may stand in, and the reverse."""
        own = self.usual.slots.get(occasion.slot)
        references = [own]
        if own is None or own.windows < 3 * occasion.visit:
            references.append(self.usual.slots.get((occasion.slot + WEEKEND) % (2 * WEEKEND)))
        history = self.slot_history if len(self.slot_history) >= LEAST_HISTORY else None
        views = [
            view(Comparison(sample, reference), history, occasion.fields)
            for reference in references
            if reference
        ]
        return min(views, key=lambda one: one.score, default=None)

    def _weigh(self, overall: View, timely: View | None, threshold: float) -> tuple[View, float]:
        """All hours together are the larger sample. The time of day is the closer match."""
        if timely is None:
            return overall, overall.score
        views = [overall, timely] if len(self.slot_history) >= LEAST_HISTORY else [overall]
        strongest = max(views, key=lambda one: one.score)
        score = min(strongest.score, _VETO * timely.score)
        if score >= threshold * _STILL_AWAY:
            return strongest, score
        if strongest.score >= threshold:
            return timely, score
        return min(views, key=lambda one: one.limits.prod()), score

    def _keep_habits(self) -> None:
        """A streak has passed. It may have been the first weekend, or a new nightly job."""
        for slot, sample in self.departed.slots.items():
            self.departures[slot] = self.departures.get(slot, 0) + 1
            if slot not in self.usual.slots or self.departures[slot] >= _HABIT_AFTER:
                self.usual.slots[slot] = sample
        self.departed = Profile()
