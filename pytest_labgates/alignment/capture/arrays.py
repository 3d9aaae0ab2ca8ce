"""The array types of this family, and two helpers on them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

SAMPLE = 2000
"""Records enough to estimate a median."""


def thinned(values: np.ndarray) -> np.ndarray:
    """An even sample. Its stride is odd, so that it sees both halves of an alternation."""
    return values[:: len(values) // SAMPLE | 1]


def connected_sets(linked: Flags) -> list[Ints]:
    """The connected components of a graph, given as a symmetric matrix."""
    unseen = np.ones(len(linked), bool)
    components = []
    while unseen.any():
        before = unseen.copy()
        frontier = np.arange(len(linked)) == np.argmax(unseen)
        while frontier.any():
            unseen &= ~frontier
            frontier = linked[frontier].any(axis=0) & unseen
        components.append(np.flatnonzero(before & ~unseen))
    return components
