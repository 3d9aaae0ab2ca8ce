"""The array types of this family, and a few helpers on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.text import listed

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

SAMPLE = 2000
"""Records enough to estimate a median."""


def thinned(values: np.ndarray) -> np.ndarray:
    """An even sample. Its stride is odd, so that it sees both halves of an alternation."""
    return values[:: len(values) // SAMPLE | 1]


def low_median(values: np.ndarray) -> Any:
    """Along the first axis. Of two ranks, it is the lower value."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle, axis=0)[middle].copy()


def nearest(times: Floats, wanted: Floats) -> Ints:
    """For each of `wanted`, the index of the nearest of the sorted `times`."""
    after = np.minimum(np.searchsorted(times, wanted), len(times) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(wanted - times[before] < times[after] - wanted, before, after)


def is_regular(strides: Ints) -> bool:
    return bool(np.mean(strides == np.median(strides)) >= 0.7)


def selected(times_ns: np.ndarray, select: Sequence[int] | None) -> Flags:
    if not select:
        return np.ones(len(times_ns), bool)
    return (select[0] <= times_ns) & (times_ns <= select[1])


def runs_listed(numbers: Ints, places: Ints) -> str:
    """`0, 4-7`. Numbers whose `places` follow each other are one run."""
    runs = np.split(numbers, np.flatnonzero(np.diff(places) > 1) + 1)
    return listed(f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs)


def ranks_named(ranks: Iterable[int]) -> str:
    """`rank 2`, or `ranks 0, 4-7`."""
    ordered = np.array(sorted(ranks))
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {runs_listed(ordered, ordered)}"


def by_group(groups: Sequence[Ints], values: Iterable[Any], absent: Any) -> np.ndarray:
    """A table by rank and group, from each rank's groups and values. A group of -1 is left out."""
    table = np.full((len(groups), max(int(own.max()) for own in groups) + 2), absent)
    for row, own, value in zip(table, groups, values, strict=True):
        row[own] = value
    return table[:, :-1]


def overlapping(spans: np.ndarray) -> Flags:
    """For each two of the spans, each a first and a last time: whether they overlap."""
    starts_in_time: Flags = spans[:, :1] <= spans[:, 1]
    return starts_in_time & starts_in_time.T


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
