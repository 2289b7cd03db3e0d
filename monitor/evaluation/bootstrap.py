"""A paired block bootstrap of the difference between two configs' event-level metrics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sinks.comparisons import Difference

_RESAMPLES = 4000
_SEED = 0
# Of one series: [block, config, outcome]. The outcomes are caught, missed and false alarm.
Blocks = NDArray[np.int64]


def paired_differences(series: Sequence[Blocks]) -> list[Difference]:
    """B less A. Each series' blocks are drawn with replacement, the same ones for both."""
    random = np.random.default_rng(_SEED)
    observed, resampled = np.zeros((2, 3)), np.zeros((_RESAMPLES, 2, 3))
    differing = 0
    for blocks in series:
        observed += blocks.sum(axis=0)
        differing += int((blocks[:, 0] != blocks[:, 1]).any(axis=1).sum())
        if blocks.any():
            # Most blocks are alike, so it is enough to draw how many there are of each sort.
            sorts, counts = np.unique(blocks, axis=0, return_counts=True)
            drawn = random.multinomial(len(blocks), counts / len(blocks), _RESAMPLES)
            resampled += np.tensordot(drawn, sorts, 1)
    draws = _metrics(resampled)
    return [
        _difference(name, float(a), float(b), draws[name][:, 1] - draws[name][:, 0], differing)
        for name, (a, b) in _metrics(observed).items()
    ]


def _metrics(counts: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    caught, missed, false_alarms = np.moveaxis(counts, -1, 0)
    with np.errstate(invalid="ignore"):
        return {
            "precision": caught / (caught + false_alarms),
            "recall": caught / (caught + missed),
            "f1": 2 * caught / (2 * caught + missed + false_alarms),
            "false_alarms": false_alarms,
        }


def _difference(
    metric: str, a: float, b: float, draws: NDArray[np.float64], differing: int
) -> Difference:
    low = high = None
    if len(defined := draws[~np.isnan(draws)]):
        # Rounded, since float noise must not move an edge off zero.
        low, high = np.quantile(defined, (0.025, 0.975), method="nearest").round(12).tolist()
    return Difference(
        metric=metric,
        a=None if np.isnan(a) else a,
        b=None if np.isnan(b) else b,
        difference=None if np.isnan(b - a) else b - a,
        low=low,
        high=high,
        excludes_zero=low is not None and high is not None and not low <= 0 <= high,
        differing_blocks=differing,
    )
