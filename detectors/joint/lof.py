"""Local outlier factor of the whole vector, for a combination that has not been seen.

The formulas are those of `detectors.lof`. The reference is the last two whole blocks of vectors,
so that their densities are worked out once for each block and not for each point.
"""

from typing import Any

import numpy as np

from detectors.base import Floats, Ints, Records
from detectors.joint.base import JointDetector
from detectors.kernel import kernel
from detectors.lof import LEAST_REACH, NEIGHBOURS

BLOCK = 64
REFERENCE = 2 * BLOCK
_RING = 3 * BLOCK


@kernel
def _neighbours(own: Any, vector: Floats, itself: int, found: Ints, distances: Floats) -> None:
    """The nearest vectors of the reference, by their place in it, nearest first."""
    first = (own.seen // BLOCK - 2) * BLOCK
    distances[:] = np.inf
    for other in range(REFERENCE):
        row, square = (first + other) % _RING, 0.0
        for metric in range(len(vector)):
            square += (vector[metric] - own.ring[row, metric]) ** 2
        place = NEIGHBOURS - 1
        if other != itself and square < distances[place]:
            while place > 0 and distances[place - 1] > square:
                distances[place], found[place] = distances[place - 1], found[place - 1]
                place -= 1
            distances[place], found[place] = square, other
    for place in range(NEIGHBOURS):
        distances[place] = np.sqrt(distances[place])


@kernel
def _density(own: Any, found: Ints, distances: Floats) -> float:
    reach = 0.0
    for place in range(NEIGHBOURS):
        reach += max(distances[place], own.radii[found[place]])
    return NEIGHBOURS / reach


@kernel
def _survey(own: Any) -> None:
    found, distances = (
        np.empty((REFERENCE, NEIGHBOURS), np.int64),
        np.empty((REFERENCE, NEIGHBOURS)),
    )
    for member in range(REFERENCE):
        vector = own.ring[(own.seen - REFERENCE + member) % _RING].astype(np.float64)
        _neighbours(own, vector, member, found[member], distances[member])
        own.radii[member] = max(distances[member, -1], LEAST_REACH)
    for member in range(REFERENCE):
        own.densities[member] = _density(own, found[member], distances[member])


@kernel
def _update(state: Records, series: Ints, vectors: Floats) -> Floats:
    factors = np.full(len(series), np.nan)
    found, distances = np.empty(NEIGHBOURS, np.int64), np.empty(NEIGHBOURS)
    for at in range(len(series)):
        own = state[series[at]]
        if own.seen >= REFERENCE:
            _neighbours(own, vectors[at], -1, found, distances)
            theirs = 0.0
            for neighbour in found:
                theirs += own.densities[neighbour] / NEIGHBOURS
            factors[at] = theirs / _density(own, found, distances)
        for metric in range(vectors.shape[1]):
            own.ring[own.seen % _RING, metric] = vectors[at, metric]
        own.seen += 1
        if own.seen >= REFERENCE and own.seen % BLOCK == 0:
            _survey(own)
    return factors


class JointOutlier(JointDetector):
    NOISE_PEAK = 1.0

    def __init__(self, metrics: int) -> None:
        fields = [(name, np.float32, REFERENCE) for name in ("radii", "densities")]
        self.RECORD = np.dtype(
            [("seen", np.int64), ("ring", np.float32, (_RING, metrics)), *fields]
        )
        super().__init__(metrics)

    def update(self, series: Ints, vectors: Floats) -> tuple[Floats, Ints]:
        return _update(self.state, series, vectors), np.abs(vectors).argmax(axis=1)
