"""How large an effect must be: large enough to matter, beyond chance, and beyond habit."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from detectors.base import Floats
from monitor.engine.windows.drift.comparison import Aspect, Comparison

# In the order of `Aspect`: 2% nulls where there were none, a tenth of a standard deviation,
# a spread changed by a tenth, a new category with 1.3% of the events, and 50:50 becoming 60:40.
LEAST_EFFECTS = np.array([0.25, 0.1, 0.14, 0.2, 0.2]) ** 2
CHANCE = 2e-4  # that sampling alone passes a limit in one comparison of a series' fields
LEAST_HISTORY, LONGEST_HISTORY = 6, 336
_UNKNOWN_WANDER = 0.1**2
NO_HISTORY = np.zeros((0, len(Aspect)), np.float32)


class View(NamedTuple):
    """A window against one reference."""

    comparison: Comparison
    limits: Floats
    scores: Floats  # of each aspect; 1 is at its limit

    @property
    def score(self) -> float:
        return float(self.scores.max())


def view(comparison: Comparison, history: Floats | None, fields: int, windows: int = 1) -> View:
    """With no history, sampling is the only noise. With a short one, only large effects count."""
    chance = CHANCE / fields / len(Aspect)
    sampling = chdtri(comparison.freedom, chance / comparison.tries) / comparison.sizes
    limits = sampling.copy()
    if history is not None and len(history) < LEAST_HISTORY:
        limits += chdtri(1, chance) * _UNKNOWN_WANDER
    elif history is not None:
        # The newest third is left out, or a creep would raise its own limit.
        past = np.sort(history[: max(24, 2 * len(history) // 3)].astype(np.float64), axis=0)
        wander = np.minimum(past, 2 * past[-1 - len(past) // 10].clip(0)).mean(axis=0)
        doubt = np.sqrt(2 * comparison.freedom / len(past)) / comparison.sizes
        limits += chdtri(1, chance) * (1 + 12 / len(past)) * (wander - doubt).clip(0)
        peak = past[-max(4, len(past) // 40)]
        bursts = 2 * peak > windows * sampling  # Lesser peaks are only single windows' chance.
        limits = np.maximum(limits, bursts * 2 * peak)
    scores = np.minimum(comparison.effects / limits, _excess(comparison) / LEAST_EFFECTS)
    return View(comparison, np.maximum(limits, LEAST_EFFECTS), scores.clip(0))


def extended(history: Any, comparison: Comparison) -> Any:
    """A history is what past windows differed by, beyond sampling."""
    return np.vstack([history, _excess(comparison)], dtype=np.float32)[-LONGEST_HISTORY:]


def _excess(comparison: Comparison) -> Floats:
    return np.where(comparison.sizes > 1, comparison.effects - _by_sampling(comparison), 0)


def _by_sampling(comparison: Comparison) -> Floats:
    """The usual effect between two samples of one distribution."""
    return (comparison.freedom + 1.5 * np.log(comparison.tries)) / comparison.sizes
