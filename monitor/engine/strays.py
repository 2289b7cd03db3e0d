"""Bounds the buckets that events far ahead of their partition hold open."""

import numpy as np
from numpy.typing import NDArray

from detectors.kernel import kernel
from monitor.engine.aggregates.base import Ints

NEAR = 1440  # buckets; an event further ahead is a stray
MOST_STRAY_BUCKETS = 4096  # for each partition


@kernel
def make_room(held: Ints, buckets: Ints, passed: Ints, most: int) -> tuple[Ints, NDArray[np.bool_]]:
    """The sorted buckets held after these strays, and the strays that found no room.

    `passed` is the bucket of the partition's progress at each. What it has passed frees room.

    >>> held, refused = make_room(np.array([7]), np.array([9, 8, 9, 8]), np.array([0, 0, 0, 7]), 2)
    >>> held.tolist(), refused.tolist()
    ([8, 9], [False, True, False, False])
    """
    own = [bucket for bucket in held]  # noqa: C416
    refused = np.zeros(len(buckets), np.bool_)
    for at, bucket in enumerate(buckets):
        while own and own[0] <= passed[at]:
            own.pop(0)
        low, high = 0, len(own)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if own[middle] < bucket else (low, middle)
        if low == len(own) or own[low] != bucket:
            refused[at] = len(own) >= most
            if not refused[at]:
                own.insert(low, bucket)
    return np.array(own), refused
