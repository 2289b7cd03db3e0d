"""Notices when the daemon stops counting events that it used to count."""

from collections import Counter
from collections.abc import Iterator, Mapping

from sinks.times import MINUTE

OUTCOMES = ("late", "invalid", "over_limit")
_LEAST_EVENTS = 100  # in a span, which also lasts a minute unless it has
_PLENTY = 100_000
_LEAST_LOST = 10
_MEMORY = 0.2  # the weight of the newest span in what is usual


class Losses:
    """Compares each outcome's share in the latest span with its share in the spans before."""

    def __init__(self, now: int) -> None:
        self._span: Counter[str] = Counter()
        self._since = now
        self._usual: dict[str, float] = {}
        self._risen: set[str] = set()

    def note(self, totals: Mapping[str, int], now: int) -> Iterator[tuple[str, float, float]]:
        """Each outcome that has just risen, or fallen back, with its usual and its new share."""
        self._span.update(totals)
        read = self._span.total() - self._span["filtered"]
        if read < (_LEAST_EVENTS if now - self._since >= MINUTE else _PLENTY):
            return
        span, self._span, self._since = self._span, Counter(), now
        for outcome in OUTCOMES:
            share = min(span[outcome] / read, 1)
            usual = self._usual.setdefault(outcome, share)
            if outcome in self._risen:
                if share <= 2 * usual + 0.005:
                    self._risen.remove(outcome)
                    yield outcome, usual, share
            elif span[outcome] >= _LEAST_LOST and share > _far_above(usual):
                self._risen.add(outcome)
                yield outcome, usual, share
            else:
                self._usual[outcome] += _MEMORY * (share - usual)

    def has_risen(self, outcome: str) -> bool:
        return outcome in self._risen


def _far_above(usual: float) -> float:
    return min(3 * usual + 0.02, usual + 0.25)
