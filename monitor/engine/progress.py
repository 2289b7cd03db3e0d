"""One partition's progress in event time, which wrong clocks do not move.

Progress follows the median of the last 15 times in small steps. A leap may be a gap in the
stream or a batch from a fast clock, so it is put on trial: it is believed once the new clock has
run for a while and has brought most of the events.
"""

from typing import Any

import numpy as np

from detectors.base import Records
from detectors.kernel import kernel
from monitor.engine.aggregates.base import Ints
from sinks.times import MINUTE

RECENT = 15
NEVER = -(2**62)
TRIAL = 3 * MINUTE  # of the new clock's own time, on top of `lateness`
_QUORUM = 1000  # events; fewer will do on a partition that is known to bring fewer
_LONGEST_TRIAL = 250_000  # events: it bounds what a trial holds open

_RECORD = np.dtype(
    [
        ("progress", np.int64),
        ("pace", np.int64),  # the longest recent step, fading
        ("spacing", np.float64),  # the mean step for each event
        ("refuted_at", np.int64),  # the progress at which a leap last proved wrong
        # The trial, while `ahead` is not 0:
        ("ahead", np.int64),  # events that leapt too
        ("behind", np.int64),  # events that kept to the old clock
        ("since", np.int64),  # where the new clock began
        ("clock", np.int64),  # where it is now; of several new clocks, the slowest
        ("next_clock", np.int64),  # where a faster one began while it stood still
    ],
    align=True,
)


def at_start() -> Records:
    state = np.zeros(1, _RECORD)
    state["progress"], state["refuted_at"], state["spacing"] = NEVER, NEVER, TRIAL
    return state


def longest_step(state: Records, lateness: int) -> int:
    return _longest_step(state[0], lateness)


@kernel
def _longest_step(own: Any, lateness: int) -> int:
    """A longer one is a leap."""
    return int(max(lateness // 2, 3 * own.pace))


@kernel
def _slide(window: Ints, old: int, new: int) -> None:
    """The window stays sorted."""
    hole = 0
    while window[hole] != old:
        hole += 1
    while hole > 0 and window[hole - 1] > new:
        window[hole] = window[hole - 1]
        hole -= 1
    while hole < RECENT - 1 and window[hole + 1] < new:
        window[hole] = window[hole + 1]
        hole += 1
    window[hole] = new


@kernel
def _follow_new_clock(own: Any, median: int, longest: int, trial: int) -> None:
    if not own.ahead:
        own.ahead, own.behind = RECENT // 2, 0
        own.since, own.clock, own.next_clock = median, median, -NEVER
    elif median < own.clock - longest:
        own.since, own.clock, own.next_clock = min(own.since, median), median, -NEVER
        own.refuted_at = median
    elif median > own.clock + longest:
        own.next_clock = min(own.next_clock, median)
        if median - own.next_clock >= trial:  # The slower one has stopped, or leaps are the pace.
            own.clock, own.next_clock = median, -NEVER
    elif median > own.clock:
        own.clock, own.next_clock = median, -NEVER


@kernel
def _weigh(own: Any, last_rise: int, trial: int) -> None:
    """Ends the trial if the evidence is in."""
    has_quorum = own.ahead >= _QUORUM or 4 * own.ahead * own.spacing >= trial
    is_over = (own.clock - own.since >= trial and has_quorum) or own.ahead >= _LONGEST_TRIAL
    if is_over and own.ahead >= 2 * own.behind:
        own.progress, own.pace, own.ahead = max(own.progress, own.clock), last_rise, 0
    elif is_over or own.behind > own.ahead:
        own.refuted_at, own.ahead = own.progress, 0


@kernel
def follow(state: Records, times: Ints, lateness: int) -> tuple[Ints, Ints]:
    """The progress as each event found it, and how far the stream may really have come.

    `times` begins with 15 old ones, which get no result.
    """
    own, trial = state[0], lateness + TRIAL
    found = np.empty(len(times) - RECENT, np.int64)
    fronts = np.empty_like(found)
    window = np.sort(times[:RECENT])
    for at in range(len(found)):
        time, before = times[at + RECENT], window[RECENT // 2]
        _slide(window, times[at], time)
        median, longest = window[RECENT // 2], _longest_step(own, lateness)
        found[at], fronts[at] = own.progress, max(own.progress, median) + longest
        leapt = own.progress + longest
        if median > leapt:
            _follow_new_clock(own, median, longest, trial)
        elif median != NEVER:
            step = max(median - own.progress, 0)
            own.progress, own.pace = own.progress + step, max(step, own.pace - (step + 7) // 8)
            own.spacing += (step - own.spacing) / 64
        if own.ahead:
            own.ahead += time > leapt
            own.behind += own.progress - lateness <= time <= leapt
            rise = median - before if before != NEVER and own.clock == median else 0
            _weigh(own, max(rise, 0), trial)
    return found, fronts
