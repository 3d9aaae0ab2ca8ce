"""The best order-preserving match of one rank's records to the slots of a timeline."""

from __future__ import annotations

import math

import numpy as np

from pytest_labgates.alignment.arrays import Floats, Ints
from pytest_labgates.core.processes.jit import jit


@jit
def score(
    apart: float,
    width: float,
    reach: float,
    differ: float,
    arrival_noise: float,
    duration_noise: float,
    neighbour: float,
) -> float:
    """Roughly the log odds that a record and a slot are one iteration rather than neighbours.

    They are `apart` in time, and their durations `differ`. The record's end is open by `width`.
    Both noises are Student's t with 3 degrees of freedom, because real ones have heavy tails. Time
    breaks even near `reach`, and duration at `neighbour`, the usual change from step to step.
    """
    if apart >= 2 * reach:
        return -math.inf
    in_time = 3 * arrival_noise**2 + width**2 / 4
    in_length = 3 * duration_noise**2
    chance = in_length + neighbour**2
    odds = (in_time + reach**2) * chance
    odds /= (in_time + apart**2) * min(in_length + differ**2, 25 * chance)
    return 1 + 2 * math.log(odds) - 3 * (apart / reach) ** 2


@jit
def best_match(
    earliest: Floats,
    latest: Floats,
    reach: Floats,
    duration: Floats,
    position: Ints,
    slot_end: Floats,
    slot_duration: Floats,
    first: Ints,
    stop: Ints,
    model: tuple[float, float, float, float],
) -> Ints:
    """Each record's slot, or -1. Record `i` may take a slot in `first[i]:stop[i]`, its band.

    The sum of scores is greatest, counting a bonus wherever two records in a row lie as many
    slots apart as their counters say. A cell is one record in one slot of its band.
    """
    arrival_noise, duration_noise, neighbour, bonus = model
    cells = 0
    for i in range(len(first)):
        cells += stop[i] - first[i]
    total = np.empty(cells)
    parent = np.empty(cells, np.int64)
    # The best chain of cells that uses only slots before j, kept up to date as far as `known`.
    best = np.zeros(len(slot_end) + 1)
    best_cell = np.empty(len(slot_end) + 1, np.int64)
    best_cell[0], known, row = -1, 0, 0
    for i in range(len(first)):
        for j in range(known, stop[i]):
            best[j + 1], best_cell[j + 1] = best[j], best_cell[j]
        known = max(known, stop[i])
        width = latest[i] - earliest[i]
        for j in range(first[i], stop[i]):
            so_far, came_from = best[j], best_cell[j]
            expected = j - (position[i] - position[i - 1])
            if i > 0 and first[i - 1] <= expected < stop[i - 1]:
                above = row - (stop[i - 1] - expected)
                if total[above] + bonus > so_far:
                    so_far, came_from = total[above] + bonus, above
            apart = max(0.0, earliest[i] - slot_end[j], slot_end[j] - latest[i])
            differ = duration[i] - slot_duration[j]
            gain = score(apart, width, reach[i], differ, arrival_noise, duration_noise, neighbour)
            total[row + j - first[i]], parent[row + j - first[i]] = so_far + gain, came_from
        for j in range(first[i], stop[i]):
            k = j + 1
            while k <= known and total[row] > best[k]:
                best[k], best_cell[k] = total[row], row
                k += 1
            row += 1
    return _slots_along(best_cell[known], parent, first, stop)


@jit
def _slots_along(cell: int, parent: Ints, first: Ints, stop: Ints) -> Ints:
    """Follow a chain back from its last cell."""
    slots = np.empty(len(first), np.int64)
    row = len(parent)
    for i in range(len(first) - 1, -1, -1):
        row -= stop[i] - first[i]
        slots[i] = -1
        if cell >= row:
            slots[i], cell = first[i] + cell - row, parent[cell]
    return slots
