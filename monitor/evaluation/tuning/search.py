"""The highest sensitivity within budget.

The count is not monotone: near alarms merge, and at the top all run into one that never ends.
So the search climbs from the quiet end, and time spent in alarm counts against a setting.
"""

from collections.abc import Callable
from typing import NamedTuple

from monitor.evaluation.tuning.parts import Tally

_STEPS = 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 55, 60, 70, 80, 90
LADDER = (*(step / scale for scale in (1000, 100, 10, 1) for step in _STEPS), 100.0)
DEAF = 1e-300  # No method signals, which leaves the alarms that sensitivity does not govern.
MOST_OPEN = 0.25  # of the series' time


class Choice(NamedTuple):
    sensitivity: float | None  # None if no setting is within budget
    limit: str  # what stops it: budget, open_time, top, bottom or ungoverned


def choose(tally: Callable[[float], Tally], allowed: float) -> Choice:
    """A setting must be within budget, and so must the one below it: a lone dip is luck."""
    floor = tally(DEAF)
    if floor.alarms > allowed:
        return Choice(None, "ungoverned")
    best, limit, below_fits = None, "bottom", True
    for sensitivity in LADDER:
        found = tally(sensitivity)
        load = found.alarms + max(found.overstays - floor.overstays, 0)
        always_open = found.open_share - floor.open_share > MOST_OPEN
        fits = load <= allowed and not always_open
        if fits and below_fits:
            best, limit = sensitivity, "top"
        elif limit == "top":
            limit = "budget" if found.alarms > allowed else "open_time"
        # Past this, fewer alarms can only mean that they have run together.
        if always_open or load > 1.25 * allowed + 2:
            break
        below_fits = fits
    return Choice(best, limit)
