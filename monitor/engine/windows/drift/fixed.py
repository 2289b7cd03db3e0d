"""One field of one series against a reference that never changes."""

from math import inf
from typing import Any

from msgspec import Struct, field

from detectors.base import Floats
from monitor.engine.windows.drift.comparison import Comparison
from monitor.engine.windows.drift.limits import view
from monitor.engine.windows.drift.past import Judgement, Occasion
from monitor.engine.windows.drift.samples import DETAIL, NOTHING, Sample
from monitor.engine.windows.drift.streak import Scored, Slotted, Streak, added


class Fixed(Struct):
    period: Sample = NOTHING  # if the reference is one
    streak: Streak = field(default_factory=Streak)
    history: Any = None  # as it was when the streak began, which must not widen its own limits

    def learn(self, sample: Sample) -> None:
        self.period = self.period.plus(sample, inf, 2 * DETAIL)

    def judge(
        self, sample: Sample, reference: Sample, history: Floats, occasion: Occasion
    ) -> Judgement:
        """`history` is of the field against its own past, so a lasting gap never gets usual."""
        if not self.streak.away:
            self.history = history

        def scored(values: Sample, windows: int) -> Scored:
            seen = view(Comparison(values, reference), self.history, occasion.fields, windows)
            return seen, seen.score

        def together(run: list[Slotted]) -> Scored:
            return scored(added(run), len(run))

        alone, threshold = scored(sample, 1), occasion.threshold
        evidence, score = self.streak.strongest((0, sample), alone, together, threshold)
        return Judgement(alone[0].comparison, evidence, score, self.streak.follow(score, threshold))
