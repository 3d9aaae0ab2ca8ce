"""Number the pairs of a step and a target, compiled, so that many steps are one scatter."""

from __future__ import annotations

import numpy as np

from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.processes.jit import jit


@jit
def number_pairs(offsets: Integers, targets: Integers, count: int) -> tuple[Integers, Integers]:
    """Each edge's pair, and each pair's first edge. Pairs are numbered in the order of the steps.

    Step `i` has the edges from `offsets[i]` to `offsets[i + 1]`, onto `count` targets.
    """
    pair_of_target = np.full(count, -1)
    pair_of_edge, first_edges = np.empty_like(targets), np.empty_like(targets)
    used = 0
    for step in range(len(offsets) - 1):
        first_of_step = used
        for edge in range(offsets[step], offsets[step + 1]):
            target = targets[edge]
            if pair_of_target[target] < first_of_step:
                pair_of_target[target], first_edges[used] = used, edge
                used += 1
            pair_of_edge[edge] = pair_of_target[target]
    return pair_of_edge, first_edges[:used]
